"""A workload, defined once for both the asv suite and the race against other libraries."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pkgutil import iter_modules

CORES = os.cpu_count()
OURS = "sprylearn"
PATCHERS = ("sklearnex", "aoclda")


@dataclass(frozen=True)
class Workload:
    name: str
    data: Callable  # () -> a tuple of inputs
    enter: Callable  # (library, *inputs) -> the call to time, for libraries with scikit-learn's interface
    quality: Callable  # (the call's result, *inputs) -> a figure
    quality_name: str
    drop_ins: tuple = ("sklearn", *PATCHERS)
    others: dict = field(default_factory=dict)  # name -> (*inputs) -> the call to time

    def call(self, entrant, inputs):
        return self.others[entrant](*inputs) if entrant in self.others else self.enter(entrant, *inputs)


def find(library, path):
    """A library's version of a name such as "cluster.KMeans"."""
    if library == "sklearnex":
        import_module("sklearnex").patch_sklearn(verbose=False)
    if library == "aoclda":
        import_module("aoclda.sklearn").skpatch()
    module, name = path.split(".")
    return getattr(import_module(f"{'sklearn' if library in PATCHERS else library}.{module}"), name)


def make(library, path, **params):
    """An estimator. sprylearn keeps its defaults, and the peers get every core."""
    cls = find(library, path)
    if library != OURS and "n_jobs" in inspect.signature(cls).parameters:
        params["n_jobs"] = CORES
    return cls(**params)


def supervised(name, path, data, step="fit", drop_ins=("sklearn", *PATCHERS), others=None, **params):
    """Time `fit`, `predict`, or 200 predictions of one `row`, and score the last fifth of the data.

    `others` maps a peer's name to a function that makes its estimator.
    """

    def prepare(model, X, y):
        cut = len(y) * 4 // 5
        if step == "fit":
            return lambda: model.fit(X[:cut], y[:cut])
        model.fit(X[:cut], y[:cut])
        if step == "row" and hasattr(model, "n_jobs") and not type(model).__module__.startswith(OURS):
            model.n_jobs = 1
        batches = [X[i : i + 1] for i in range(200)] if step == "row" else [X]

        def predict():
            for batch in batches:
                model.predict(batch)
            return model

        return predict

    def score(model, X, y):  # not `model.score`, which some peers lack
        from sklearn.metrics import accuracy_score, r2_score

        cut = len(y) * 4 // 5
        return (r2_score if y.dtype.kind == "f" else accuracy_score)(y[cut:], model.predict(X[cut:]))

    return Workload(
        name,
        data,
        lambda library, X, y: prepare(make(library, path, **params), X, y),
        score,
        "held-out score",
        drop_ins,
        {peer: lambda X, y, new=new: prepare(new(), X, y) for peer, new in (others or {}).items()},
    )


def all_workloads():
    package = import_module(f"{__package__}.workloads")
    modules = (import_module(f"{package.__name__}.{module.name}") for module in iter_modules(package.__path__))
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
