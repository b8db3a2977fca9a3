"""Redraw the pictures of the manual, other than the speed chart: `python docs/figures.py`."""

from pathlib import Path
from typing import Any

from matplotlib import pyplot
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sprylearn import plot
from sprylearn.cluster import AgglomerativeClustering, choose_n_clusters
from sprylearn.ensemble import RandomForestClassifier
from sprylearn.graphical import BayesianNetwork
from sprylearn.model_selection import compare, tune
from sprylearn.naive_bayes import GaussianNB
from sprylearn.neighbors import KNeighborsClassifier


def metrics() -> Any:
    X, y = datasets.make_classification(6000, n_informative=6, n_redundant=12, flip_y=0.15, random_state=0)
    models = {"naive Bayes": GaussianNB(), "forest": RandomForestClassifier(random_state=0)}
    shares = {name: model.fit(X[:3000], y[:3000]).predict_proba(X[3000:]) for name, model in models.items()}
    first, *others = pyplot.subplots(2, 2, figsize=(8, 7), layout="constrained")[1].flat
    for draw, ax in zip((plot.roc_curve, plot.precision_recall_curve, plot.calibration_curve), others, strict=True):
        draw(y[3000:], shares, ax=ax)
    return plot.confusion_matrix(y[3000:], shares["forest"], ax=first)


def regions() -> Any:
    X, y = datasets.make_moons(150, noise=0.3, random_state=0)
    left, right = pyplot.subplots(1, 2, figsize=(10, 4.2), layout="constrained")[1]
    plot.decision_regions(KNeighborsClassifier(1).fit(X, y), X, y, ax=left)
    return plot.neighbors(KNeighborsClassifier(7).fit(X, y), [0.3, 0.2], ax=right)


def network() -> Any:
    wine = datasets.load_wine(as_frame=True)
    table = (wine.data > wine.data.median()).assign(grape=wine.target)
    return plot.network(BayesianNetwork("hill-climbing").fit(table))


iris, cancer = datasets.load_iris().data, datasets.load_breast_cancer(return_X_y=True)
voter = make_pipeline(StandardScaler(), KNeighborsClassifier())
pictures = {
    "dendrogram": plot.dendrogram(AgglomerativeClustering(3).fit(iris), max_leaves=30),
    "n-clusters": plot.n_clusters_curve(choose_n_clusters(iris, range(2, 8), random_state=0)),
    "metrics": metrics(),
    "regions": regions(),
    "network": network(),
    "comparison": plot.comparison(compare(*cancer, metrics="log_loss")),
    "tuning": plot.tuning_curve(tune(voter, {"kneighborsclassifier__n_neighbors": range(1, 61)}, *cancer)),
}
for name, axes in pictures.items():
    axes.figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=90)
