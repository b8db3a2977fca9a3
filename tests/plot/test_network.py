import numpy as np
import pandas as pd
from matplotlib.text import Annotation

from sprylearn import plot
from sprylearn.graphical import BayesianNetwork


def test_arrows_point_down_between_plain_labels():
    names = [r"$\oops{$", "b", "c", "alone"]
    edges = [(names[0], "b"), ("b", "c"), (names[0], "c")]
    ax = plot.network(BayesianNetwork(edges).fit(pd.DataFrame(np.eye(4), columns=names)))
    ax.figure.canvas.draw()
    name_at = {text.get_position(): text.get_text() for text in ax.texts if not isinstance(text, Annotation)}
    arrows = [(text.xyann, text.xy) for text in ax.texts if isinstance(text, Annotation)]
    assert sorted(name_at.values()) == sorted(names)
    assert {(name_at[tail], name_at[head]) for tail, head in arrows} == set(edges)
    assert all(tail[1] < head[1] for tail, head in arrows)
