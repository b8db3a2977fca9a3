import os
from contextlib import nullcontext, suppress

import pytest
from sklearn.base import clone

from sprylearn import distributed
from sprylearn.cluster import KMeans, _kmeans
from sprylearn.discriminant_analysis import LinearDiscriminantAnalysis
from sprylearn.linear_model import LogisticRegression, _logistic
from tests.distributed.blocks import assert_same, classes, split

X, y = classes()


class Saboteur:
    """A progress bar that ends a worker with blocks on it at the second step. Its nanny starts another."""

    def __init__(self, client):
        self.client, self.steps, self.lost = client, 0, None

    def update(self):
        self.steps += 1
        if self.steps == 2:
            held = self.client.has_what()
            self.lost = max(held, key=lambda address: len(held[address]))
            assert held[self.lost]
            with suppress(OSError):
                self.client.run(os._exit, 1, workers=[self.lost])


@pytest.mark.parametrize(
    ("model", "module"), [(KMeans(9, tol=0, random_state=0), _kmeans), (LogisticRegression(tol=1e-8), _logistic)]
)
def test_a_worker_lost_between_iterations_changes_nothing(client, monkeypatch, model, module):
    expected, bar = distributed.fit(clone(model), split(X), y), Saboteur(client)
    monkeypatch.setattr(module, "progress_bar", lambda *args: nullcontext(bar))
    assert_same(distributed.fit(model, split(X), y), expected, 0)
    assert bar.steps >= 2
    assert bar.lost not in client.nthreads()


def test_a_worker_lost_during_a_pass_changes_nothing(client, tmp_path):
    def end_once(block):
        with suppress(FileExistsError):
            (tmp_path / "ended").touch(exist_ok=False)
            os._exit(1)
        return block

    found = distributed.fit(LinearDiscriminantAnalysis(), split(X).map_blocks(end_once, meta=X[:0]), y)
    assert (tmp_path / "ended").exists()
    assert_same(found, distributed.fit(LinearDiscriminantAnalysis(), split(X), y), 0)
