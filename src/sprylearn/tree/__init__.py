"""Decision trees that take raw tables."""

from sprylearn.tree._decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from sprylearn.tree._export import export_text

__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor", "export_text"]
