"""Basket analysis: items that occur together, and rules that follow from them."""

from sprylearn.association._itemsets import Itemsets, frequent_itemsets
from sprylearn.association._rules import Rule, Rules, association_rules

__all__ = ["Itemsets", "Rule", "Rules", "association_rules", "frequent_itemsets"]
