from ..data import labelled, texts
from ..workload import supervised

SKLEARN = ("sklearn",)
LDA = "discriminant_analysis.LinearDiscriminantAnalysis"
QDA = "discriminant_analysis.QuadraticDiscriminantAnalysis"
LOGISTIC = "linear_model.LogisticRegression"


def make_five_classes():
    return labelled(400_000, 24, 5)


def make_small_data():
    return labelled(1000, 10)


WORKLOADS = [
    supervised("Gaussian NB fit", "naive_bayes.GaussianNB", make_five_classes, drop_ins=SKLEARN),
    supervised("Gaussian NB one row", "naive_bayes.GaussianNB", make_small_data, "row", SKLEARN),
    supervised("multinomial NB text", "naive_bayes.MultinomialNB", lambda: texts(100_000), drop_ins=SKLEARN),
    supervised("LDA fit", LDA, make_five_classes, drop_ins=SKLEARN),
    supervised("QDA fit", QDA, make_five_classes, drop_ins=SKLEARN),
    supervised("QDA predict", QDA, make_five_classes, "predict", SKLEARN),
    supervised("least squares d=200", "linear_model.LinearRegression", lambda: labelled(60_000, 200, 0)),
    supervised("ridge d=40", "linear_model.Ridge", lambda: labelled(600_000, 40, 0)),
    supervised("logistic d=60", LOGISTIC, lambda: labelled(100_000, 60)),
    supervised("logistic text", LOGISTIC, lambda: texts(20_000), drop_ins=SKLEARN),
    supervised("logistic one row", LOGISTIC, make_small_data, "row"),
    supervised(
        "network 20 epochs",
        "neural_network.MLPClassifier",
        lambda: labelled(20_000, 30, 10),
        drop_ins=SKLEARN,
        max_iter=20,
        random_state=0,
    ),
]
