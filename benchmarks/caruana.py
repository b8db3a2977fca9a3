"""Repeat Caruana and Niculescu-Mizil's comparison of 2006, with smaller grids: `python -m benchmarks.caruana FOLDER`.

The folder holds UCI's ADULT, as `adult.data` and `adult.test` or as `adult.csv.gz` with a header, and UCI's LETTER, as
`letter-recognition.data` or as `letter.npz` with `X` and `y`. The class is the last column of ADULT.

Each problem has five trials on 5,000 rows. In each, 4,000 rows train, and 1,000 calibrate and choose the setting, apart
for each metric. All other rows are the test set. A score is 0 for the baseline and 1 for the best that was seen.
"""

import argparse
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import entropy, spearmanr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from tqdm import tqdm

from sprylearn.calibration import CalibratedClassifierCV
from sprylearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sprylearn.linear_model import LogisticRegression
from sprylearn.metrics import evaluate
from sprylearn.naive_bayes import NaiveBayes
from sprylearn.neighbors import KNeighborsClassifier
from sprylearn.neural_network import MLPClassifier
from sprylearn.preprocessing import TableEncoder
from sprylearn.svm import SVC
from sprylearn.tree import DecisionTreeClassifier

METRICS = ["accuracy", "f1", "lift", "roc_auc", "average_precision", "break_even", "rms", "log_loss"]
SIGNS = np.array([1, 1, 1, 1, 1, 1, -1, -1])
CALIBRATIONS = [None, "sigmoid", "isotonic"]
SEED = {"random_state": 0}


def scaled(*models):
    return [make_pipeline(TableEncoder(), model) for model in models]


# The paper's mean over its eleven problems (raw, Platt, isotonic), and the settings that are tried here
METHODS = {
    "Boosted trees": (
        (0.828, 0.896, 0.885),
        [
            AdaBoostClassifier(DecisionTreeClassifier(max_depth=d), n_estimators=n, **SEED)
            for d in (3, 10)
            for n in (32, 512)
        ],
    ),
    "Random forest": (
        (0.884, 0.892, 0.880),
        [RandomForestClassifier(512, max_features=d, **SEED) for d in (1, 2, 4, 8)],
    ),
    "Bagged trees": (
        (0.887, 0.882, 0.877),
        [
            RandomForestClassifier(max_features=None, criterion="entropy", min_samples_leaf=n, **SEED)
            for n in (1, 3, 10)
        ],
    ),
    "SVM": (
        (0.781, 0.862, 0.852),
        scaled(*(SVC(C=C, gamma=gamma) for C in (1, 10, 100) for gamma in (0.005, 0.05, 0.2))),
    ),
    "Neural net": (
        (0.854, 0.846, 0.842),
        scaled(
            *(
                MLPClassifier((n,), alpha=a, learning_rate_init=0.005, max_iter=100, **SEED)
                for n in (4, 32, 128)
                for a in (0.001, 0.3)
            )
        ),
    ),
    "k-NN": (
        (0.810, 0.815, 0.809),
        scaled(*(KNeighborsClassifier(k, weights="distance") for k in (1, 3, 10, 30, 100))),
    ),
    "Boosted stumps": ((0.710, 0.791, 0.780), [AdaBoostClassifier(n_estimators=n, **SEED) for n in (16, 128, 1024)]),
    "Decision tree": (
        (0.708, 0.706, 0.709),
        [DecisionTreeClassifier(criterion="entropy", min_samples_leaf=n) for n in (1, 5, 20, 60)]
        + [DecisionTreeClassifier(ccp_alpha="cv", **SEED)],
    ),
    "Logistic regression": ((0.700, 0.685, 0.692), scaled(*(LogisticRegression(C=C) for C in (0.01, 0.1, 1, 1e4)))),
    "Naive Bayes": ((0.481, 0.650, 0.654), [NaiveBayes("normal"), NaiveBayes("kernel")]),
}


def problems(folder):
    if (folder / "adult.csv.gz").exists():
        adult = pd.read_csv(folder / "adult.csv.gz")
    else:
        options = {"header": None, "skipinitialspace": True, "na_values": "?", "comment": "|"}
        adult = pd.concat([pd.read_csv(folder / f"adult.{part}", **options) for part in ("data", "test")])
    if (folder / "letter.npz").exists():
        with np.load(folder / "letter.npz") as file:
            pixels, letters = pd.DataFrame(file["X"]), file["y"]
    else:
        pixels = pd.read_csv(folder / "letter-recognition.data", header=None)
        letters = pixels.pop(0)
    letters = np.unique(letters, return_inverse=True)[1]
    return {
        "ADULT": (adult.iloc[:, :-1], adult.iloc[:, -1].str.startswith(">").to_numpy(bool)),
        "LETTER.p1": (pixels, letters == ord("O") - ord("A")),
        "LETTER.p2": (pixels, letters <= ord("M") - ord("A")),
    }


class Given(ClassifierMixin, BaseEstimator):
    """A fitted classifier whose rows are their own scores, so that no model predicts a row twice."""

    classes_ = np.array([False, True])

    def __sklearn_is_fitted__(self):
        return True

    def decision_function(self, X):
        return X


def raw_scores(model, X, validation):
    """Probabilities, the share of a boosted vote, or margins mapped linearly to [0, 1]."""
    if isinstance(model, AdaBoostClassifier):
        return (0.5 + model.decision_function(X) / 4).clip(0, 1)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)[:, 1]
    known = model.decision_function(validation)
    return ((model.decision_function(X) - known.min()) / np.ptp(known)).clip(0, 1)


def measured(y, scores):
    report = evaluate(y, scores)
    return SIGNS * [report[name] for name in METRICS]


def trial(settings, X, y, train, validation, test):
    """The test score for each calibration and metric, of the setting that the validation rows choose."""
    X_train, X_validation, X_test = (X.iloc[rows] for rows in (train, validation, test))
    held_out = [raw_scores(model.fit(X_train, y[train]), X_validation, X_validation) for model in settings]
    tested = cache(lambda at: raw_scores(settings[at], X_test, X_validation))

    def test_scores(method):
        def curve(scores):
            if method is None:
                return np.asarray
            model = CalibratedClassifierCV(FrozenEstimator(Given()), method=method).fit(scores, y[validation])
            return lambda new: model.predict_proba(new)[:, 1]

        curves = [curve(scores) for scores in held_out]
        chosen = np.argmax(
            [measured(y[validation], f(scores)) for f, scores in zip(curves, held_out, strict=True)], axis=0
        )
        found = {at: measured(y[test], curves[at](tested(at))) for at in set(chosen)}
        return [found[at][metric] for metric, at in enumerate(chosen)]

    return [test_scores(method) for method in CALIBRATIONS]


def normalised_scores(name, X, y):
    """For each method and calibration, the mean over the trials and the metrics."""
    drawn, test = np.split(np.random.default_rng(0).permutation(len(y)), [5000])
    scores = np.array(
        [
            [trial(settings, X, y, drawn[train], drawn[validation], test) for _, settings in METHODS.values()]
            for train, validation in tqdm(list(KFold(5).split(drawn)), name, disable=None)
        ]
    ).mean(axis=0)
    p = y[test].mean()
    baseline = SIGNS * [max(p, 1 - p), 2 * p / (1 + p), 1, 0.5, p, p, (p * (1 - p)) ** 0.5, entropy([p, 1 - p])]
    return ((scores - baseline) / (scores.max(axis=(0, 1)) - baseline)).mean(axis=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore")
    by_problem = {name: normalised_scores(name, *data) for name, data in problems(parser.parse_args().folder).items()}
    ours, paper = np.mean(list(by_problem.values()), axis=0), np.array([scores for scores, _ in METHODS.values()])
    print(
        "| Method | Raw | Platt | Isotonic | Paper: raw | Platt | Isotonic | Paper's rank |",
        *(f"{n} |" for n in by_problem),
    )
    print("|---|" + "--:|" * (7 + len(by_problem)))
    for at in np.argsort(-ours.max(axis=1)):
        cells = [f"{score:.3f}" for score in (*ours[at], *paper[at])] + [
            1 + np.sum(paper.max(axis=1) > paper[at].max())
        ]
        print(
            "|",
            list(METHODS)[at],
            *(f"| {cell}" for cell in cells),
            *(f"| {s[at].max():.3f}" for s in by_problem.values()),
            "|",
        )
    print(f"\nSpearman's correlation of the two rankings: {spearmanr(ours.max(axis=1), paper.max(axis=1))[0]:.2f}")


if __name__ == "__main__":
    main()
