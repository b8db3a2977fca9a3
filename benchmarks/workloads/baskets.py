from importlib import import_module

import numpy as np

from ..workload import Workload, find


def make_sparse_baskets(n, items=5000):
    """Sparse baskets: a few bundles that sell together, among items that follow Zipf's law."""
    rng = np.random.default_rng(0)
    bundles = rng.integers(0, items, (items // 10, 4)).tolist()
    singles = (items ** rng.random((n, 16))).astype(int).tolist()
    picks, sizes = (len(bundles) ** rng.random(n)).astype(int), rng.integers(1, 17, n)
    return [
        list({*row[:size], *bundles[pick][: size % 5]}) for row, pick, size in zip(singles, picks, sizes, strict=True)
    ]


def make_dense_baskets(n, questions=32):
    """Dense baskets: one lopsided answer to each question."""
    rng = np.random.default_rng(0)
    unusual = rng.random((n, questions)) < np.linspace(0.02, 0.4, questions) * rng.uniform(0.3, 1.7, (n, 1))
    return (2 * np.arange(questions) + unusual).tolist()


def convert_to_strings(baskets):
    return [[f"item {item}" for item in basket] for basket in baskets]


def make_mining_workload(name, data, count, target="all", finish=lambda result: result):
    def make_call(library, baskets):
        if target == "rules":
            rules = find(library, "association.association_rules")
            return lambda: finish(rules(baskets, count, 0.5, max_consequent_size=1))
        itemsets = find(library, "association.frequent_itemsets")
        return lambda: finish(itemsets(baskets, count, kind=target))

    def make_pyfim_call(method):
        options = {"target": "r", "conf": 50, "mode": "o", "zmin": 2, "report": "ascl"}
        options = options if target == "rules" else {"target": {"all": "s", "closed": "c", "maximal": "m"}[target]}
        return lambda baskets: lambda: getattr(import_module("fim"), method)(baskets, supp=-count, **options)

    peers = {f"pyfim {method}": make_pyfim_call(method) for method in ("eclat", "fpgrowth")}
    return Workload(name, lambda: (data(),), make_call, lambda result, baskets: len(result), "found", (), peers)


WORKLOADS = [
    make_mining_workload("Itemsets sparse", lambda: make_sparse_baskets(80_000), 15),
    make_mining_workload("Itemsets sparse, words", lambda: convert_to_strings(make_sparse_baskets(80_000)), 15),
    make_mining_workload("Itemsets 300 baskets", lambda: convert_to_strings(make_sparse_baskets(300, 200)), 4),
    make_mining_workload("Itemsets dense", lambda: make_dense_baskets(4000), 1600),
    make_mining_workload("Itemsets dense, as a list", lambda: make_dense_baskets(4000), 1600, finish=list),
    make_mining_workload("Itemsets closed", lambda: make_sparse_baskets(80_000), 15, "closed"),
    make_mining_workload("Itemsets maximal", lambda: make_dense_baskets(4000), 1600, "maximal"),
    make_mining_workload("Association rules, as a list", lambda: make_sparse_baskets(80_000), 15, "rules", list),
]
