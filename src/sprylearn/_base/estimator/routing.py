"""Pass `sample_weight` and `groups` to every level of a nested estimator, with metadata routing on or off.

These functions set routing requests and splitters on the estimator, so it must be a clone.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from sprylearn._base.estimator.cross_validation import DEFAULT_FOLD_COUNT, BalancedGroupKFold
from sprylearn._base.estimator.model import Model

_KEYWORD_ARGUMENTS = ("fit_params", "params")


def get_final_step(estimator: Any) -> Any:
    """Return the last step of a pipeline at any depth, or the estimator itself."""
    while isinstance(estimator, Pipeline):
        estimator = estimator.steps[-1][1]
    return estimator


def _is_search(estimator: Any) -> bool:
    return hasattr(type(estimator), "_run_search")  # the hook that scikit-learn documents for searches


def _is_routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]


def _list_estimators(estimator: Any) -> list[Any]:
    """Return the estimator and all those nested in its parameters, except frozen ones, which are never fitted."""
    nested = estimator.get_params().values() if hasattr(estimator, "get_params") else ()
    frozen_ids = {id(value.estimator) for value in (estimator, *nested) if isinstance(value, FrozenEstimator)}
    return [
        value
        for value in (estimator, *nested)
        if hasattr(value, "fit") and not isinstance(value, type | FrozenEstimator) and id(value) not in frozen_ids
    ]


def _uses_cv(estimator: Any) -> bool:
    is_tree = isinstance(estimator, Model) and hasattr(estimator, "ccp_alpha")
    return hasattr(estimator, "cv") and (not is_tree or estimator.ccp_alpha == "cv")


def has_inner_splitter(estimator: Any) -> bool:
    """Return whether fitting the estimator runs a cross-validation at any level."""
    return any(map(_uses_cv, _list_estimators(estimator)))


def accepts_sample_weight(estimator: Any) -> bool:
    """Return whether the model that makes the predictions can be weighted."""
    return bool(_list_argument_names(get_final_step(estimator), "sample_weight"))


def _list_argument_names(estimator: Any, name: str) -> list[str]:
    """Return the arguments of `fit` through which the metadata `name` reaches its consumers without routing."""
    if isinstance(estimator, Pipeline):
        return [f"{step}__{inner}" for step, model in estimator.steps for inner in _list_argument_names(model, name)]
    if _is_search(estimator):
        return list(dict.fromkeys([name] * (name == "groups") + _list_argument_names(estimator.estimator, name)))
    if has_fit_parameter(estimator, name):
        return [name]
    # A meta-estimator such as VotingClassifier forwards its keyword arguments to the estimators that it holds.
    forwards_weights = name == "sample_weight" and any(has_fit_parameter(estimator, key) for key in _KEYWORD_ARGUMENTS)
    nested = _list_estimators(estimator)[1:] if forwards_weights else []
    return [name] if any(has_fit_parameter(model, name) for model in nested) else []


def _request_metadata(estimator: Any, name: str) -> None:
    """Request the metadata `name` for every consumer whose request the user has left unset."""
    for model in _list_estimators(estimator):
        if name == "sample_weight" and _is_search(model) and isinstance(model.scoring, str):
            model.scoring = get_scorer(model.scoring).set_score_request(sample_weight=True)
        requests = get_routing_for_object(model)
        if not isinstance(requests, MetadataRequest):  # a router may also be a consumer
            requests = next((pair.router for key, pair in requests if key == "$self_request"), None)
        for method in ("fit", "score") if requests is not None else ():
            if getattr(requests, method).requests.get(name, False) is None:
                getattr(model, f"set_{method}_request")(**{name: True})


def route_metadata(estimator: Any, name: str, values: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the arguments of `fit` that deliver `values` to every step that takes the metadata `name`."""
    if values is None:
        return {}
    if not _is_routing_enabled():
        return dict.fromkeys(_list_argument_names(estimator, name), values)
    _request_metadata(estimator, name)
    return {name: values} if get_routing_for_object(estimator).consumes("fit", [name]) else {}


def route_sample_weight(estimator: Any, weights: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return the arguments that pass `weights` to `fit`. A model that would ignore them is refused."""
    if weights is not None and not accepts_sample_weight(estimator):
        raise ValueError(f"{type(get_final_step(estimator)).__name__} does not take sample_weight.")
    return route_metadata(estimator, "sample_weight", weights)


def _iterate_pipeline_steps(estimator: Any) -> Iterator[Any]:
    """Yield the estimators that are fitted on all rows. A subclass of `Pipeline` may resample them."""
    if type(estimator) is Pipeline:
        for _, step in estimator.steps:
            yield from _iterate_pipeline_steps(step)
    else:
        yield estimator


def _bind_group_splitters(estimator: Any, y: Any, groups: np.ndarray, cleanup: ExitStack) -> None:
    """Until `cleanup` closes, make each `cv` that is a fold count keep the groups together."""
    direct_ids = set(map(id, _iterate_pipeline_steps(estimator)))
    for model in filter(_uses_cv, _list_estimators(estimator)):
        cv = model.cv
        if isinstance(model, Model) and has_fit_parameter(model, "groups"):
            continue
        if cv is None or isinstance(cv, int | np.integer):
            cv = BalancedGroupKFold(int(cv or DEFAULT_FOLD_COUNT), is_stratified=is_classifier(estimator))
        if not (hasattr(cv, "split") and get_routing_for_object(cv).consumes("split", ["groups"])):
            continue
        if not (_is_search(model) or has_fit_parameter(model, "groups")):
            if id(model) not in direct_ids:
                continue
            cv = list(cv.split(groups, y, groups))  # its `fit` takes no groups, so it gets the folds themselves
        cleanup.callback(setattr, model, "cv", model.cv)
        model.cv = cv


def fit_with_metadata(
    estimator: Any, X: Any, y: Any, weights: np.ndarray | None, groups: np.ndarray | None, **fit_params: Any
) -> Any:
    """Fit the estimator, so that `weights` reach each step that takes them and `groups` each splitter."""
    with ExitStack() as cleanup:
        if groups is not None:
            _bind_group_splitters(estimator, y, groups, cleanup)
            # Without routing, a search keeps the argument `groups` from the estimator that it tunes.
            searches = filter(_is_search, _list_estimators(estimator))
            if any("groups" in _list_argument_names(search.estimator, "groups") for search in searches):
                cleanup.enter_context(config_context(enable_metadata_routing=True))
        metadata = route_sample_weight(estimator, weights) | route_metadata(estimator, "groups", groups)
        estimator.fit(X, y, **fit_params, **metadata)
    return estimator
