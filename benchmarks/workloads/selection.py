import numpy as np
from scipy.special import expit, softmax

from ..data import labelled
from ..workload import OURS, Workload, find, make, supervised

PLAIN = ("sklearn",)


def scores(n):
    X, y = labelled(n, 4)
    return y, expit(X[:, 0])


def probabilities(n):
    X, y = labelled(n, 6, 6)
    return y, softmax(X, axis=1)


def words(n):
    y, shares = probabilities(n)
    names = np.array(["cat", "dog", "emu", "fox", "gnu", "hen"], object)
    return names[y], names[shares.argmax(axis=1)]


def function(name, path, data, drop_ins=PLAIN, **options):
    def enter(library, *inputs):
        call = find(library, path)
        return lambda: call(*inputs, **options)

    return Workload(
        name, data, enter, lambda found, *_: np.mean(found[0] if type(found) is tuple else found), "value", drop_ins
    )


def search(name, path, grid, data, **params):
    def enter(library, X, y):
        model = make(library, path, **params)
        if library == OURS:
            return lambda: find(OURS, "model_selection.tune")(model, grid, X, y)
        return lambda: find(library, "model_selection.GridSearchCV")(model, grid).fit(X, y)

    return Workload(name, data, enter, lambda found, *_: found.best_score_, "best score", ("sklearn", "sklearnex"))


def isotonic(library, y, x):
    return lambda: make(library, "isotonic.IsotonicRegression").fit(x, y)


def ours_alone(name, path, data, quality, quality_name):
    def enter(library, *inputs):
        return lambda: find(library, path)(*inputs)

    return Workload(name, data, enter, lambda found, *_: quality(found), quality_name, ())


def tree_to_measure():
    X, y = labelled(5000, 10)
    return make(OURS, "tree.DecisionTreeClassifier").fit(X, y), X, y


WORKLOADS = [
    function("ROC area", "metrics.roc_auc_score", lambda: scores(1_000_000), ("sklearn", "sklearnex")),
    function("ROC area 6 classes", "metrics.roc_auc_score", lambda: probabilities(200_000), multi_class="ovr"),
    function("precision-recall curve", "metrics.precision_recall_curve", lambda: scores(1_000_000)),
    function("F-score of text labels", "metrics.f1_score", lambda: words(200_000), average="macro"),
    function("cross-entropy", "metrics.log_loss", lambda: probabilities(500_000)),
    Workload("isotonic fit", lambda: scores(1_000_000), isotonic, lambda m, y, x: m.score(x, y), "score", PLAIN),
    supervised(
        "calibrated linear SVM", "calibration.CalibratedClassifierCV", lambda: labelled(50_000, 20), drop_ins=PLAIN
    ),
    search("tune k", "neighbors.KNeighborsClassifier", {"n_neighbors": range(1, 21)}, lambda: labelled(8000, 8)),
    search(
        "tune forest size",
        "ensemble.RandomForestClassifier",
        {"n_estimators": [10, 20, 40, 80]},
        lambda: labelled(3000, 12),
        random_state=0,
    ),
    search(
        "tune pruning",
        "tree.DecisionTreeClassifier",
        {"ccp_alpha": np.geomspace(1e-4, 1e-2, 12)},
        lambda: labelled(5000, 12),
        random_state=0,
    ),
    ours_alone("evaluate", "metrics.evaluate", lambda: scores(1_000_000), lambda report: report.sar, "SAR"),
    ours_alone(
        "compare", "model_selection.compare", lambda: labelled(2000, 12), lambda c: c.table["roc_auc"][0], "ROC area"
    ),
    ours_alone("measure function", "model_selection.measure_function", tree_to_measure, float, "value"),
    ours_alone("information gain", "feature_selection.information_gain", lambda: labelled(200_000, 20), max, "bits"),
]
