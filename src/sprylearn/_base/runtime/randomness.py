"""Random numbers from a `random_state` parameter, with the stream that scikit-learn would draw."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.utils import check_random_state

type Seed = int | np.random.RandomState | None

# Making a generator takes longer than a small fit; seeding a used one does not.
_idle: list[np.random.RandomState] = []


@contextmanager
def make_random_state(random_state: Seed) -> Iterator[np.random.RandomState]:
    """A generator for the duration of one fit."""
    if not isinstance(random_state, int | np.integer):
        yield check_random_state(random_state)
        return
    try:
        source = _idle.pop()
    except IndexError:
        source = np.random.RandomState()
    source.seed(random_state)
    yield source
    _idle.append(source)
