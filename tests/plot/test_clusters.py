import numpy as np
import pytest
from matplotlib import pyplot
from scipy.cluster import hierarchy

from sprylearn import plot
from sprylearn.cluster import AgglomerativeClustering, choose_n_clusters, linkage
from tests.oracles import awkward

X = awkward("normal", 30, 2)


def leaf_texts(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


def test_leaves_are_in_scipys_order():
    Z, ax = linkage(X, "ward"), pyplot.subplots()[1]
    assert plot.dendrogram(Z, ax=ax) is ax
    assert leaf_texts(ax) == hierarchy.dendrogram(Z, no_plot=True)["ivl"]


def test_a_model_is_drawn_with_its_cut_and_its_clusters():
    model = AgglomerativeClustering(4).fit(X)
    ax = plot.dendrogram(model)
    assert model.distances_[-4] < ax.lines[0].get_ydata()[0] < model.distances_[-3]
    pairs = {(model.labels_[int(text.get_text())], text.get_color()) for text in ax.get_xticklabels()}
    assert len(pairs) == len({color for _, color in pairs}) == 4


def test_a_large_tree_is_truncated():
    texts = leaf_texts(plot.dendrogram(linkage(awkward("normal", 100_000, 2), "ward"), max_leaves=20))
    assert len(texts) == 20
    assert sum(int(text.strip("()").replace(",", "")) for text in texts) == 100_000


def test_labels_stay_text():
    ax = plot.dendrogram(linkage(X[:3]), labels=[r"$\oops$", "a$b$", "<b>"])
    ax.figure.canvas.draw()
    assert sorted(leaf_texts(ax)) == [r"$\oops$", "<b>", "a$b$"]
    with pytest.raises(ValueError, match="2 names"):
        plot.dendrogram(linkage(X), labels=["a", "b"])


def test_curve_names_each_choice():
    choice = choose_n_clusters(X, range(1, 6), random_state=0)
    legend = [text.get_text() for text in plot.n_clusters_curve(choice).get_legend().get_texts()]
    np.testing.assert_array_equal([int(text[-1]) for text in legend], list(choice.best_by.values()))


def test_curve_of_a_mixture_has_its_lowest_criterion_on_top():
    X = np.random.default_rng(0).standard_normal((200, 2)) + np.arange(200)[:, None] % 2 * 9
    ax = plot.n_clusters_curve(choose_n_clusters(X, range(1, 4), "mixture", random_state=0))
    assert ax.get_legend().get_texts()[0].get_text() == "BIC: k = 2"
    assert ax.lines[0].get_ydata()[1] == 1
