"""Reading raw tables: text, categoricals, dates and missing values."""

import numpy as np

from ..workload import OURS, Workload, make


def make_table(row_count, dates_as_text=False):
    import pandas as pd

    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(2000, size=row_count), "D")
    table = pd.DataFrame(
        {
            "income": np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(10, 1, row_count)),
            "children": rng.poisson(1, row_count),
            "job": np.array(["fixed", "freelance", "part time", "retired"])[rng.integers(4, size=row_count)],
            "city": [f"city {rank}" for rank in rng.zipf(1.5, row_count) % 2000],
            "zone": pd.Categorical(rng.integers(12, size=row_count)),
            "opened": days.strftime("%Y-%m-%d") if dates_as_text else days,
        }
    )
    return table, (table["children"] + rng.normal(size=row_count) > 1).to_numpy()


def make_respelled_table(row_count):
    table, y = make_table(row_count)
    return table, y, table.assign(job=table["job"].str.upper(), city=table["city"] + " ")


def prepare_fit(library, table, y):
    return lambda: make(OURS, "naive_bayes.NaiveBayes").fit(table, y)


def prepare_prediction(library, table, y, query):
    model = make(OURS, "naive_bayes.NaiveBayes").fit(table, y)
    return lambda: (model.predict(query), model)[1]


def prepare_single_rows(library, table, y):
    model, rows = make(OURS, "naive_bayes.NaiveBayes").fit(table, y), [table[i : i + 1] for i in range(200)]
    return lambda: ([model.predict(row) for row in rows], model)[1]


def compute_accuracy(model, table, y, query=None):
    return model.score(table if query is None else query, y)


# Naive Bayes takes one pass over the encoded table, so reading dominates these times.
WORKLOADS = [
    Workload(name, make_inputs, prepare, compute_accuracy, "accuracy", ())
    for name, make_inputs, prepare in [
        ("raw table fit", lambda: make_table(300_000), prepare_fit),
        ("raw table fit, ISO dates", lambda: make_table(300_000, dates_as_text=True), prepare_fit),
        ("raw table predict, respelled", lambda: make_respelled_table(300_000), prepare_prediction),
        ("raw table one row", lambda: make_table(10_000), prepare_single_rows),
    ]
]
