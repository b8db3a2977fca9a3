"""Measure what unlabelled rows gain or lose: `python -m benchmarks.unlabelled [FILE.npz ...]`.

It prints the table of `docs/semi_supervised.md` for scikit-learn's bundled data, and for files with `X` and `y`.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from sprylearn.linear_model import LogisticRegression
from sprylearn.semi_supervised import CoTrainingClassifier, LabelSpreading

SPLITS = 20
LABELS = 50
LABELS_FOR_A_CLASS = 5


def models(width, seed):
    halves = slice(width // 2), slice(width // 2, None)
    return {
        "LabelSpreading": LabelSpreading(),
        "Co-training": CoTrainingClassifier(random_state=seed),
        "Co-training, two views": CoTrainingClassifier(LogisticRegression(), views=halves, random_state=seed),
    }


def accuracies(X, y, labels, seed):
    """For each model, its held-out accuracy from the labelled rows alone, and from all the training rows."""
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    known = train_test_split(np.arange(len(y)), train_size=labels, stratify=y, random_state=seed)[0]
    partial = np.where(np.isin(np.arange(len(y)), known), y, -1)
    return [
        [model.fit(*data).score(X_test, y_test) for data in ((X[known], y[known]), (X, partial))]
        for model in models(X.shape[1], seed).values()
    ]


def table_row(name, X, y):
    classes, y = np.unique(y, return_inverse=True)
    labels = max(LABELS, LABELS_FOR_A_CLASS * len(classes))
    scores = 100 * np.array([accuracies(X.astype(float), y, labels, seed) for seed in range(SPLITS)])
    alone, gains = scores[:, :, 0].mean(axis=0), scores[:, :, 1] - scores[:, :, 0]
    errors = gains.std(axis=0, ddof=1) / SPLITS**0.5
    cells = [
        f"{base:.1f} {gain:+.1f} ({error:.1f})"
        for base, gain, error in zip(alone, gains.mean(axis=0), errors, strict=True)
    ]
    return f"| {name} | {len(y):,} | {labels} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    warnings.simplefilter("ignore")
    print(f"| Data | Rows | Labels | {' | '.join(models(2, 0))} |\n|---|--:|--:|--:|--:|--:|")
    for name in ("digits", "breast_cancer", "wine"):
        print(table_row(name, *getattr(datasets, f"load_{name}")(return_X_y=True)), flush=True)
    for path in files:
        with np.load(path) as file:
            print(table_row(path.stem, file["X"], file["y"]), flush=True)


if __name__ == "__main__":
    main()
