"""Score many settings of one model with few fits.

A pipeline's first steps are fitted once for all settings of its last. A model that offers `_fit_path` is fitted once
for all values of one parameter.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from sprylearn._base.estimator.model import Model
from sprylearn._base.estimator.routing import has_inner_splitter, route_metadata, route_sample_weight
from sprylearn.model_selection._dataset import Rows
from sprylearn.model_selection._scorers import Scorer

type Candidates = dict[int, dict[str, Any]]  # settings, by their number in the grid
type Scores = dict[int, float | str]  # or why there is none


class Batch(NamedTuple):
    """An unfitted model, and settings of it that can share work."""

    model: Any
    members: Candidates


def clone_with_parameters(estimator: Any, settings: dict[str, Any]) -> Any:
    return clone(estimator).set_params(**clone(settings, safe=False))


def batches(estimator: Any, candidates: Candidates) -> list[Batch]:
    shared, found = _find_path_parameters(estimator, candidates), {}
    for number, settings in candidates.items():
        fixed = {name: value for name, value in settings.items() if name not in shared}
        # A grid repeats the very same objects, which need not be hashable.
        key = tuple((name, id(value)) for name, value in fixed.items()), len(settings)
        if key not in found:
            found[key] = Batch(clone_with_parameters(estimator, fixed), {})
        found[key].members[number] = {name: value for name, value in settings.items() if name in shared}
    return list(found.values())


def _find_path_parameters(estimator: Any, candidates: Candidates) -> set[str]:
    names = {name for settings in candidates.values() for name in settings}
    if type(estimator) is Pipeline and "steps" not in names:
        return {name for name in names if name.startswith(f"{estimator.steps[-1][0]}__")}
    offered = [name for name in estimator._path_parameters() if name in names] if isinstance(estimator, Model) else []
    counts = {name: len({id(settings.get(name)) for settings in candidates.values()}) for name in offered}
    return {max(counts, key=counts.__getitem__)} if counts else set()


def score_batch(batch: Batch, train: Rows, test: Rows, scorer: Scorer) -> Scores:
    model, members = batch
    # Only a whole fit passes the groups to inner splitters.
    if len(members) > 1 and (train.groups is None or not has_inner_splitter(model)):
        share = _score_last_steps if isinstance(model, Pipeline) else _score_path
        if isinstance(
            scores := _call_capturing_errors(lambda: share(clone(model), members, train, test, scorer)), dict
        ):
            return scores
    # Also after shared work has failed: one bad setting must not cost the others their scores.
    return {
        number: _call_capturing_errors(
            lambda settings=settings: scorer(train.fit(clone_with_parameters(model, settings)), test)
        )
        for number, settings in members.items()
    }


def _call_capturing_errors(work: Callable[..., Any]) -> Any:
    try:
        return work()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _score_path(model: Any, members: Candidates, train: Rows, test: Rows, scorer: Scorer) -> Scores | None:
    (name,) = next(iter(members.values()))
    values = [settings[name] for settings in members.values()]
    if name not in model._path_parameters() or not all(map(model._rules[name].accepts, values)):
        return None
    models = model._fit_path(name, values, train.X, train.y, **route_sample_weight(model, train.weights))
    return {number: scorer(fitted, test) for number, fitted in zip(members, models, strict=True)}


def _score_last_steps(pipeline: Pipeline, members: Candidates, train: Rows, test: Rows, scorer: Scorer) -> Scores:
    head, (name, last), inner = pipeline[:-1], pipeline.steps[-1], scorer
    if not scorer.sees_only_predictions:
        inner = scorer._replace(
            function=lambda model, *rows, **more: scorer.function(Pipeline([*head.steps, (name, model)]), *rows, **more)
        )
    if len(head):
        weights = route_metadata(head, "sample_weight", train.weights)
        train = train._replace(X=head.fit_transform(train.X, train.y, **weights))
        test = test._replace(X=head.transform(test.X)) if inner is scorer else test
    own = {
        number: {key.removeprefix(f"{name}__"): value for key, value in settings.items()}
        for number, settings in members.items()
    }
    return {
        number: score
        for batch in batches(last, own)
        for number, score in score_batch(batch, train, test, inner).items()
    }
