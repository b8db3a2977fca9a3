"""The result of `compare`.

Folds share training rows, so their scores vary less than those of fresh samples would. Standard errors and tests
make the correction of Nadeau and Bengio, "Inference for the generalization error" (2003).
"""

import math
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr

from sprylearn._base.estimator.meta_estimator import takes_categories
from sprylearn._base.estimator.result_table import Summary, aligned, format_html_table
from sprylearn.metrics._registry import METRICS, check_known_name
from sprylearn.model_selection._fold_evaluation import REGRESSION_METRICS, Candidate, FoldEvaluator, FoldResult
from sprylearn.model_selection._fold_plan import FoldPlan

_MAX_LINE_WIDTH = 120


class PairedTest(NamedTuple):
    """The first model's mean score minus the second's, and the two-sided chance of such a gap between equals."""

    difference: float
    standard_error: float
    t: float
    p_value: float


class Comparison:
    """Each model's cross-validated metrics and costs, best first. It prints, and shows in a notebook.

    Attributes
    ----------
    names : list of str
        The models, from best to worst, with those that failed last.
    metrics : list of str
        The first is the one that ranks them.
    best_name : str
    best_estimator_ : estimator
        That model, with its encoder and calibration, fitted to all rows.
    models : dict of estimators
        Each model as it was cross-validated, unfitted.
    scores : dict of dicts of arrays
        `scores[name][metric]` has a value for each fold.
    table : Summary
        Columns with a row for each model. Times are seconds for one fold, and the size is bytes when pickled.
    failures : dict
        The reason of each model that failed.
    pos_label
        The positive class, or None.
    """

    best_estimator_: Any

    def __init__(
        self,
        evaluator: FoldEvaluator,
        candidates: dict[str, Candidate],
        fold_results: dict[str, list[FoldResult]],
        plan: FoldPlan,
        notes: list[str],
    ) -> None:
        self._notes, self._n_folds, self._fold_description = notes, len(plan.folds), plan.description
        self._overlap = float(np.mean([len(fold.test) / len(fold.train) for fold in plan.folds]))
        self.pos_label = (
            None if evaluator.positive is None else np.asarray(evaluator.classes).tolist()[evaluator.positive]
        )
        self.failures = {
            name: reasons[0]
            for name, runs in fold_results.items()
            if (reasons := [r.failure for r in runs if r.failure])
        }
        working = [name for name in fold_results if name not in self.failures]
        available = [
            metric
            for metric in evaluator.ranking_metrics
            if not any(
                all(math.isnan(run.metric_values[metric].value) for run in fold_results[name]) for name in working
            )
        ]
        self.metrics = list(dict.fromkeys([*available[:1], *evaluator.metrics]))
        self.scores = {
            name: {
                metric: np.array(
                    [math.nan if name in self.failures else run.metric_values[metric].value for run in runs]
                )
                for metric in self.metrics
            }
            for name, runs in fold_results.items()
        }
        caveat_order = list(dict.fromkeys([*evaluator.metrics, *self.metrics]))
        self._caveats = {name: _collect_caveats(fold_results[name], caveat_order) for name in working}
        self._warnings = {
            name: next((run.warning for run in fold_results[name] if run.warning), "") for name in working
        }

        sign = 1 if self._is_loss(self.metrics[0]) else -1
        merits = {name: sign * self._estimate(self.scores[name][self.metrics[0]])[0] for name in working}
        ranked = sorted((name for name in working if not math.isnan(merits[name])), key=merits.__getitem__)
        self.names = list(dict.fromkeys([*ranked, *working, *fold_results]))
        if not ranked:
            first = self.names[0]
            raise ValueError(f"No model has a score for {self.metrics[0]}. {first}: {self._format_note(first)}")
        self.best_name = ranked[0]
        self.models = {name: candidates[name].model for name in self.names}
        self.table = self._tabulate([fold_results[name] for name in self.names])

    @staticmethod
    def _is_loss(metric: str) -> bool:
        return METRICS[metric].is_loss if metric in METRICS else REGRESSION_METRICS[metric]

    def _estimate(self, scores: np.ndarray) -> tuple[float, float]:
        """The mean and its standard error, over the folds that have a score."""
        known = scores[~np.isnan(scores)]
        error = math.sqrt(known.var(ddof=1) * (1 / len(known) + self._overlap)) if len(known) > 1 else math.nan
        return float(known.mean()) if len(known) else math.nan, error

    def _tabulate(self, fold_results: list[list[FoldResult]]) -> Summary:
        table = Summary(model=np.array(self.names, object))
        for metric in self.metrics:
            table[metric], table[f"{metric}_se"] = np.array(
                [self._estimate(self.scores[n][metric]) for n in self.names]
            ).T
        table["fit_time"] = np.array([np.mean([run.fit_seconds for run in runs]) for runs in fold_results])
        table["predict_time"] = np.array([np.mean([run.predict_seconds for run in runs]) for runs in fold_results])
        table["size"] = np.array([runs[0].size for runs in fold_results], float)
        table["interpretable"] = np.array([runs[0].is_interpretable for runs in fold_results])
        table["categories"] = np.array([takes_categories(model) for model in self.models.values()])
        table["note"] = np.array([self._format_note(name) for name in self.names], object)
        return table

    def _format_note(self, name: str) -> str:
        if name in self.failures:
            return f"Failed. {self.failures[name]}"
        caveats = (f"{', '.join(metrics)}: {caveat}." for caveat, metrics in self._caveats[name].items())
        return " ".join([*caveats, self._warnings[name]]).strip()

    def _summarize_failures(self) -> str:
        return " ".join(f"{name} failed. {reason}" for name, reason in self.failures.items())

    def _summarize_undefined_metrics(self) -> str:
        """A sentence on the first metric that a fold's rows leave undefined, or nothing."""
        for name, caveats in self._caveats.items():
            for caveat, metrics in caveats.items():
                if not caveat.startswith("it needs") and np.isnan(self.scores[name][metrics[0]]).any():
                    return f"{metrics[0]} is not defined where {caveat}. Such folds are left out of its mean."
        return ""

    def test(self, first: str, second: str, metric: str | None = None) -> PairedTest:
        """Test whether two models differ, with the corrected paired t-test.

        Parameters
        ----------
        first : str
            The name of one model.
        second : str
            The name of the model whose scores are subtracted.
        metric : str, default=None
            The metric to test. None means the one that ranks the models.

        Returns
        -------
        PairedTest
            The mean difference of the scores and its significance.
        """
        metric = self.metrics[0] if metric is None else metric
        check_known_name(metric, self.metrics)
        for name in (first, second):
            check_known_name(name, self.names, "model")
        differences = self.scores[first][metric] - self.scores[second][metric]
        difference, error = self._estimate(differences)
        if math.isnan(error):
            notes = " ".join(f"{name}: {note}" for name in (first, second) if (note := self._format_note(name)))
            raise ValueError(f"The test needs two folds on which both models have {metric}. {notes}".strip())
        t = difference / error if error else math.copysign(math.inf, difference) if difference else 0.0
        return PairedTest(difference, error, t, float(2 * stdtr(np.count_nonzero(~np.isnan(differences)) - 1, -abs(t))))

    def to_pandas(self) -> Any:
        """Convert `table` to pandas.

        Returns
        -------
        pandas.DataFrame
            One row for each model, indexed by its name.
        """
        import pandas

        return pandas.DataFrame(self.table).set_index("model")

    def to_polars(self) -> Any:
        """Convert `table` to polars.

        Returns
        -------
        polars.DataFrame
            One row for each model.
        """
        import polars

        return polars.DataFrame({name: column.tolist() for name, column in self.table.items()})

    def _format_heading(self) -> str:
        positive = "" if self.pos_label is None else f" The positive class is {self.pos_label!r}."
        ranking = f"Mean ± standard error over {self._n_folds} folds, ranked by {self.metrics[0]}.{positive}"
        return f"{ranking}\nFolds: {self._fold_description}."

    def _columns(self) -> list[list[str]]:
        table, failed = self.table, [name in self.failures for name in self.names]
        cells = {
            metric: map(_format_estimate, table[metric], table[f"{metric}_se"], strict=True) for metric in self.metrics
        }
        cells["fit"], cells["predict"] = (map(_format_duration, table[name]) for name in ("fit_time", "predict_time"))
        cells["size"] = map(_format_size, table["size"])
        cells |= {
            name: map(("no", "yes").__getitem__, table[name].tolist()) for name in ("interpretable", "categories")
        }
        return [
            [title, *("failed" if has_failed else cell for cell, has_failed in zip(column, failed, strict=True))]
            for title, column in cells.items()
        ]

    def _format_footnotes(self) -> list[str]:
        notes = list(self._notes)
        if len(self.names) > 1 and not np.isnan(self.table[f"{self.metrics[0]}_se"][:2]).any():
            p_value = self.test(*self.names[:2]).p_value
            verdict = "is ahead of" if p_value < 0.05 else "is not clearly better than"
            notes.insert(0, f"{self.names[0]} {verdict} {self.names[1]} (p = {p_value:.2g}).")
        own = zip(self.names, self.table["note"], strict=True)
        return notes + [f"{name}: {shorten(note, 400)}" for name, note in own if note]

    def __repr__(self) -> str:
        names = ["model", *self.names]
        blocks: list[list[list[str]]] = [[names]]
        for column in self._columns():
            if sum(max(map(len, cells)) + 2 for cells in [*blocks[-1], column]) > _MAX_LINE_WIDTH + 2:
                blocks.append([names])
            blocks[-1].append(column)
        tables = (aligned(list(zip(*block, strict=True))) for block in blocks)
        return "\n\n".join([self._format_heading(), *tables, "\n".join(self._format_footnotes())]).rstrip()

    def _repr_html_(self) -> str:
        rows = list(zip(["model", *self.names], *self._columns(), strict=True))
        return format_html_table(self._format_heading(), [rows], self._format_footnotes())


def _collect_caveats(runs: list[FoldResult], metrics: list[str]) -> dict[str, list[str]]:
    """The metrics that each caveat applies to."""
    found: dict[str, list[str]] = {}
    for metric in metrics:
        caveats = [run.metric_values[metric].caveat for run in runs if run.metric_values[metric].caveat]
        if caveats:
            where = "" if len(caveats) == len(runs) else f" (in {len(caveats)} of the {len(runs)} folds)"
            found.setdefault(caveats[0] + where, []).append(metric)
    return found


def _format_estimate(mean: float, error: float) -> str:
    if math.isnan(mean):
        return "-"
    style = ".3f" if mean == 0 or 0.01 <= abs(mean) < 100 else ",.0f" if 100 <= abs(mean) < 1e9 else ".3g"
    return format(mean, style) + ("" if math.isnan(error) else f" ± {format(error, style.replace('.3g', '.2g'))}")


def _format_duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1e3 * seconds:.1f} ms"


def _format_size(size: float) -> str:
    return "-" if math.isnan(size) else f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
