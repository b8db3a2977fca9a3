"""Pictures of the results of `compare` and `tune`."""

from typing import Any

import numpy as np

from sprylearn.metrics._registry import check_known_name
from sprylearn.plot._axes import get_or_create_axes, label_axes, truncate_label

_MAX_LINES = 10


def comparison(result: Any, metric: str | None = None, *, ax: Any = None) -> Any:
    """Draw each model's mean score and standard error, with a dot for each fold.

    Parameters
    ----------
    result : Comparison
        The result of `compare`.
    metric : str, default=None
        The metric to draw. None means the one that ranks the models.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    metric = result.metrics[0] if metric is None else metric
    check_known_name(metric, result.metrics)
    positions = np.arange(len(result.names))
    ax = get_or_create_axes(ax, (6.5, 1.2 + 0.28 * len(positions)))
    for place, name in zip(positions, result.names, strict=True):
        scores = result.scores[name][metric]
        ax.plot(scores, np.full(len(scores), place), ".", color="0.75")
    ax.errorbar(result.table[metric], positions, xerr=result.table[f"{metric}_se"], fmt="o", capsize=3)
    names = [truncate_label(name) + " (failed)" * (name in result.failures) for name in result.names]
    ax.set_yticks(positions, names, parse_math=False)
    ax.set_ylim(len(positions) - 0.5, -0.5)
    ax.grid(axis="x", color="0.92")
    return label_axes(ax, f"{metric}, with its standard error", "")


def tuning_curve(result: Any, parameter: str | None = None, *, ax: Any = None) -> Any:
    """Draw the mean score against one parameter, with a line for each of the best settings of the others.

    The band is the standard deviation across folds, and a ring marks the best candidate.

    Parameters
    ----------
    result : Tuning
        The result of `tune`.
    parameter : str, default=None
        The parameter on the x axis. None means the one with the most values.
    ax : matplotlib Axes, default=None
        The axes to draw on. None creates a figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    results = result.cv_results_
    names = [name.removeprefix("param_") for name in results if name.startswith("param_")]
    if parameter is None:
        parameter = max(names, key=lambda name: len(set(map(str, results[f"param_{name}"]))), default="")
    check_known_name(parameter, names, "parameter")
    values, means, spreads = (results[name] for name in (f"param_{parameter}", "mean_test_score", "std_test_score"))
    lines: dict[str, list[int]] = {}
    for at in np.argsort(results["rank_test_score"], kind="stable"):
        if parameter in (settings := results["params"][at]):
            others = (f"{name}={truncate_label(value)}" for name, value in settings.items() if name != parameter)
            lines.setdefault(", ".join(others), []).append(at)

    ax, legend, x = get_or_create_axes(ax, (6.5, 4)), [], np.ma.getdata(values)
    if x.dtype.kind not in "iuf":
        texts = list(dict.fromkeys(map(str, values.compressed())))
        x = np.array([texts.index(str(value)) if str(value) in texts else -1 for value in x])
        ax.set_xticks(range(len(texts)), map(truncate_label, texts), parse_math=False)
    elif x.min() > 0 and np.median(x) < x.max() / 5:
        ax.set_xscale("log")
    for title, members in list(lines.items())[:_MAX_LINES]:
        rows = sorted(members, key=x.__getitem__)
        (line,) = ax.plot(x[rows], means[rows], marker=".")
        ax.fill_between(
            x[rows], (means - spreads)[rows], (means + spreads)[rows], color=line.get_color(), alpha=0.12, lw=0
        )
        legend += [(line, title)] if title else []
    if parameter in result.best_params_:
        ax.plot(x[result.best_index_], result.best_score_, "ko", markersize=12, markerfacecolor="none")
    return label_axes(ax, parameter, f"Cross-validated {result.metric_}", legend)
