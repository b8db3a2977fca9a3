import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

from sprylearn.graphical import BayesianNetwork

EDGES = [("cloudy", "sprinkler"), ("cloudy", "rain"), ("sprinkler", "wet"), ("rain", "wet")]


def lawn(n=20_000):
    uniform = np.random.default_rng(0).random((5, n))
    cloudy = uniform[0] < 0.5
    sprinkler, rain = uniform[1] < np.where(cloudy, 0.1, 0.5), uniform[2] < np.where(cloudy, 0.8, 0.2)
    wet = uniform[3] < np.array([0, 0.9, 0.99])[sprinkler.astype(int) + rain]
    columns = {"cloudy": cloudy, "sprinkler": np.where(sprinkler, "on", "off"), "rain": rain.astype(int), "wet": wet}
    return pd.DataFrame(columns | {"day": (uniform[4] * 3).astype(int)})


def random_network(seed, d=6):
    rng = np.random.default_rng(seed)
    order, X = rng.permutation(d).tolist(), rng.integers(0, rng.integers(1, 4, d), (40, d))
    return BayesianNetwork([edge for edge in itertools.combinations(order, 2) if rng.random() < 0.5]).fit(X), X


def enumerated(model):
    """The whole joint distribution, with an axis for each variable."""
    operands = [part for j, table in model.tables_.items() for part in (table, [*model.parents_[j], j])]
    return np.einsum(*operands, range(model.n_features_in_))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.permutations(range(6)), st.integers(1, 3), st.integers(0, 3))
def test_queries_equal_enumeration(seed, order, n_asked, n_seen):
    model, X = random_network(seed)
    asked, evidence = order[:n_asked], {j: X[0, j] for j in order[n_asked : n_asked + n_seen]}
    joint = enumerated(model)
    for j, state in evidence.items():
        joint = joint.take([model.states_[j].index(state)], axis=j)
    want, got = np.einsum(joint, range(6), asked) / joint.sum(), model.query(asked, evidence)
    assert list(got) == list(itertools.product(*(model.states_[j] for j in asked)))
    np.testing.assert_allclose(list(got.values()), want.ravel(), rtol=1e-12)


@pytest.mark.parametrize("cheap_row", [0, 3000])
@pytest.mark.parametrize("seed", range(4))
def test_rows_with_gaps_equal_enumeration(seed, cheap_row, monkeypatch):
    monkeypatch.setattr("sprylearn.graphical._elimination._MAX_UNGROUPED_ENTRIES", cheap_row)
    model, X = random_network(seed)
    gaps, joint = np.random.default_rng(seed).random(X.shape) < 0.4, enumerated(model)
    parts = [[slice(None) if gap else x for x, gap in zip(*row, strict=True)] for row in zip(X, gaps, strict=True)]
    rows = np.where(gaps, np.nan, X)
    np.testing.assert_allclose(np.exp(model.score_samples(rows)), [joint[tuple(part)].sum() for part in parts])
    shares = np.array([[of_state[tuple(part[1:])].sum() for of_state in joint] for part in parts])
    np.testing.assert_allclose(model.predict_proba(rows, 0), shares / shares.sum(axis=1, keepdims=True))


def test_tables_are_smoothed_counts_of_the_rows_that_have_the_family():
    X = pd.DataFrame({"a": ["x", "x", "x", "y", None], "b": [0, 0, 1, None, 1]})
    tables = BayesianNetwork({"b": "a"}, alpha=0.5).fit(X).tables_
    np.testing.assert_allclose(tables["a"], [3.5 / 5, 1.5 / 5])
    np.testing.assert_allclose(tables["b"], [[2.5 / 4, 1.5 / 4], [0.5, 0.5]])


@pytest.mark.parametrize("states", [(-7, 0, 2), (0.5, 1, 2), (0, 1, 10**15)])
def test_numbers_in_many_rows_are_their_own_states(states):
    model = BayesianNetwork(alpha=0).fit(np.repeat(states, [1000, 400, 600])[::-1, None])
    assert model.query(0) == pytest.approx(dict(zip(states, [0.5, 0.2, 0.3], strict=True)))


def test_the_sprinkler_has_its_published_posteriors():
    model = BayesianNetwork(EDGES).fit(lawn())
    assert model.query("sprinkler", {"wet": True})["on"] == pytest.approx(0.430, abs=0.01)
    assert model.query("rain", {"wet": True, "day": None})[1] == pytest.approx(0.708, abs=0.01)
    assert model.predict(lawn(50).drop(columns="sprinkler"), "sprinkler").tolist() == [
        max(shares := model.query("sprinkler", row.drop("sprinkler")), key=shares.get) for _, row in lawn(50).iterrows()
    ]


def test_chow_liu_is_the_maximum_spanning_tree():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((500, 7)) @ rng.standard_normal((7, 7)) // 3).astype(int)
    mutual = np.array([[mutual_info_score(a, b) for a in X.T] for b in X.T])
    want = np.argwhere(minimum_spanning_tree(np.triu(-mutual, 1)).toarray())
    assert sorted(map(sorted, BayesianNetwork().fit(X).edges_)) == want.tolist()


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("columns", [slice(None), slice(None, None, -1)])
def test_hill_climbing_finds_the_collider(columns, missing):
    X = lawn().iloc[:, columns]
    X = X.astype(object).mask(np.random.default_rng(1).random(X.shape) < missing)
    model = BayesianNetwork("hill-climbing").fit(X)
    assert set(map(frozenset, model.edges_)) == set(map(frozenset, EDGES))
    assert set(model.parents_["wet"]) == {"sprinkler", "rain"}
    assert max(map(len, BayesianNetwork("hill-climbing", max_parents=1).fit(X).parents_.values())) == 1


def test_no_single_move_improves_on_hill_climbing():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 6)) @ rng.standard_normal((6, 6)) > 0
    model = BayesianNetwork("hill-climbing", alpha=0).fit(X)
    edges, others = set(model.edges_), []
    for a, b in itertools.permutations(range(6), 2):
        try:
            others.append(BayesianNetwork((edges ^ {(a, b)}) - {(b, a)}, alpha=0).fit(X).bic(X))
        except ValueError:  # a cycle
            continue
    assert model.bic(X) <= min(others) + 1e-8


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_samples_are_tables_that_give_the_network_back(library):
    model = BayesianNetwork(EDGES, alpha=0).fit(library(lawn().to_dict("list")))
    rows = model.sample(40_000, 0)
    again = BayesianNetwork(EDGES, alpha=0).fit(rows)
    assert type(rows) is type(library({"a": [1]}))
    assert again.states_ == model.states_
    assert np.isfinite(model.score(rows))
    np.testing.assert_allclose(again.tables_["wet"], model.tables_["wet"], atol=0.01)


def test_long_chains_and_much_evidence():
    X = np.random.default_rng(0).integers(0, 2, (30, 2500))
    star = BayesianNetwork([(0, j) for j in range(1, 2500)]).fit(X)
    assert star.query(0, dict(enumerate(X[0, 1:], 1)))[X[0, 0]] == pytest.approx(1)
    chain = BayesianNetwork([(j, j + 1) for j in range(2499)]).fit(X)
    assert chain.query(2499, {0: 1}) == pytest.approx(chain.query(2499))


def test_a_query_too_wide_is_refused():
    grid = np.arange(45 * 45).reshape(45, 45)
    edges = [pair for cells in (grid, grid.T) for row in cells.tolist() for pair in itertools.pairwise(row)]
    model = BayesianNetwork(edges).fit(np.random.default_rng(0).integers(0, 3, (30, grid.size)))
    assert sum(model.query(100).values()) == pytest.approx(1)
    for variables in (grid.size - 1, range(60)):
        with pytest.raises(MemoryError, match="too wide"):
            model.query(variables)


@pytest.mark.parametrize(
    ("structure", "cause"),
    [
        ([*EDGES, ("wet", "cloudy")], "cycle: .*'wet' -> 'cloudy'"),
        ([("wet", "wet")], "cycle"),
        ([("wet", "fog")], "names 'fog'"),
        (["wet", "rain"], "pairs"),
    ],
)
def test_bad_structures_are_refused(structure, cause):
    with pytest.raises(ValueError, match=cause):
        BayesianNetwork(structure).fit(lawn(50))


@pytest.mark.parametrize(
    ("variables", "evidence", "cause"),
    [
        ("day", {"wet": True, "rain": 0, "sprinkler": "off"}, "impossible"),
        ("day", {"sprinkler": "half"}, "only .'off', 'on'."),
        ("day", {"day": 0}, "not part of the evidence"),
        ("fog", None, "names 'fog'"),
    ],
)
def test_bad_queries_are_refused(variables, evidence, cause):
    with pytest.raises(ValueError, match=cause):
        BayesianNetwork(EDGES, alpha=0).fit(lawn(500)).query(variables, evidence)


def test_an_unseen_state_is_not_taken_for_a_missing_one():
    model, rows = BayesianNetwork().fit(lawn(500)), lawn(2).assign(day=[0, 9])
    assert np.isinf(model.score_samples(rows)).tolist() == [False, True]
    with pytest.raises(ValueError, match="row 1, 'day'"):
        model.predict(rows, "wet")


def test_measurements_and_identifiers_are_refused():
    with pytest.raises(ValueError, match=r"'height'.*bins"):
        BayesianNetwork().fit(lawn(500).assign(height=np.linspace(0, 1, 500)))
    with pytest.raises(MemoryError, match="identify rows"):
        BayesianNetwork().fit(np.arange(400_000).reshape(-1, 2))
