"""Exact inference by variable elimination (Zhang and Poole, 1994), for many rows of evidence at once.

Factors hold logarithms, so that no amount of evidence underflows. Their last axis is the rows, or has length 1.
"""

import heapq
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from sprylearn._base.runtime.memory import require_memory
from sprylearn.graphical._structure import Graph

_ENTRIES_AT_A_TIME = 1 << 20
_MAX_UNGROUPED_ENTRIES = 3000  # entries, which cost about as much as planning for one pattern of missing values


class Factor(NamedTuple):
    variables: tuple[int, ...]
    logs: np.ndarray


class Plan(NamedTuple):
    relevant: list[int]  # the ancestors of what is asked or seen: the rest sums to 1
    known: set[int]  # in every row
    order: list[int]
    max_factor_size: float  # entries of a factor, for one row


class Network:
    def __init__(self, graph: Graph, tables: Sequence[np.ndarray]) -> None:
        self.graph, self.states = graph, [table.shape[-1] for table in tables]
        with np.errstate(divide="ignore"):
            self.logs = [np.log(table) for table in tables]

    def joint(self, query_variables: tuple[int, ...], codes: np.ndarray) -> np.ndarray:
        """log P(asked, evidence), with an axis for each variable and a last for the rows.

        `codes` has a row for each variable, with -1 where it is unknown, as all that are asked must be.
        """
        hidden = codes < 0
        plan = self._plan_elimination(query_variables, hidden)
        if plan.max_factor_size <= _MAX_UNGROUPED_ENTRIES or codes.shape[1] == 1:
            return self._run_plan(plan, query_variables, codes)
        _, patterns = np.unique(np.packbits(hidden, axis=0), axis=1, return_inverse=True)
        order = np.argsort(patterns.ravel(), kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(patterns.ravel()))[:-1])
        results = [
            self._run_plan(self._plan_elimination(query_variables, hidden[:, rows]), query_variables, codes[:, rows])
            for rows in groups
        ]
        return np.concatenate(results, axis=-1)[..., np.argsort(order)]

    def _plan_elimination(self, query_variables: tuple[int, ...], hidden: np.ndarray) -> Plan:
        """Greedily eliminate the variable that makes the smallest factor."""
        relevant = {*query_variables, *np.flatnonzero(~hidden.all(axis=1)).tolist()}
        pending = list(relevant)
        while pending:
            new = set(self.graph[pending.pop()]) - relevant
            relevant |= new
            pending += new
        known = set(np.flatnonzero(~hidden.any(axis=1)).tolist())
        known |= {j for j in relevant if self.states[j] == 1} - set(query_variables)
        linked: dict[int, set[int]] = {j: {j} for j in relevant - known}
        for child in relevant if linked else ():
            family = {child, *self.graph[child]} - known
            for j in family:
                linked[j] |= family
        sizes = {j: math.prod(self.states[other] for other in linked[j]) for j in linked}
        queue = sorted((size, j) for j, size in sizes.items() if j not in query_variables)
        order, max_factor_size = [], math.prod(self.states[j] for j in query_variables)
        while queue and max_factor_size < 1e18:
            size, j = heapq.heappop(queue)
            if j in linked and size == sizes[j]:
                order.append(j)
                max_factor_size, others = max(max_factor_size, size), linked.pop(j) - {j}
                for other in others:
                    sizes[other] = (
                        sizes[other] // self.states[j] * math.prod(self.states[i] for i in others - linked[other])
                    )
                    linked[other] |= others
                    linked[other].remove(j)
                    if other not in query_variables:
                        heapq.heappush(queue, (sizes[other], other))
        return Plan(sorted(relevant), known, order, min(max_factor_size, 1e18))

    def _run_plan(self, plan: Plan, query_variables: tuple[int, ...], codes: np.ndarray) -> np.ndarray:
        what = f"This query is too wide: its table of at least {plan.max_factor_size:.2g} probabilities"
        require_memory(
            32 * plan.max_factor_size, what, "Ask for fewer variables, give more evidence, or lower max_parents."
        )
        size = max(int(_ENTRIES_AT_A_TIME // (plan.max_factor_size + len(plan.order))), 1)
        batches = (codes[:, start : start + size] for start in range(0, codes.shape[1], size))
        return np.concatenate([self._eliminate(plan, query_variables, batch) for batch in batches], axis=-1)

    def _eliminate(self, plan: Plan, query_variables: tuple[int, ...], codes: np.ndarray) -> np.ndarray:
        # Each factor waits with the first of its variables to go.
        elimination_rank = {j: rank for rank, j in enumerate(plan.order)}
        buckets: list[list[Factor]] = [[] for _ in plan.order]
        total = np.zeros((*(self.states[j] for j in query_variables), codes.shape[1]))

        def assign_factor(factor: Factor) -> None:
            if ranks := [elimination_rank[j] for j in factor.variables if j in elimination_rank]:
                buckets[min(ranks)].append(factor)
            else:
                np.add(total, _align_factor(factor, query_variables), out=total)

        for child in plan.relevant:
            assign_factor(self._condition_table(child, plan.known, codes))
        for j, bucket in zip(plan.order, buckets, strict=True):
            if (seen := codes[j] >= 0).any():
                others = np.arange(self.states[j])[:, None] != codes[j]
                bucket.append(Factor((j,), np.where(others & seen, -np.inf, 0)))
            rest = tuple(sorted({other for factor in bucket for other in factor.variables} - {j}))
            assign_factor(
                Factor(rest, log_sum_exp(reduce(np.add, (_align_factor(factor, (j, *rest)) for factor in bucket)), 0))
            )
            bucket.clear()
        return total

    def _condition_table(self, child: int, known: set[int], codes: np.ndarray) -> Factor:
        """A variable's table at the states that are known."""
        family = (*self.graph[child], child)
        free, fixed = (tuple(j for j in family if (j in known) == is_known) for is_known in (False, True))
        logs = self.logs[child].transpose([family.index(j) for j in free + fixed])
        return Factor(free, logs[(..., *(codes[j] for j in fixed))] if fixed else logs[..., None])


def _align_factor(factor: Factor, variables: tuple[int, ...]) -> np.ndarray:
    """A view that broadcasts along these variables."""
    axes = [factor.variables.index(j) for j in variables if j in factor.variables]
    return factor.logs.transpose(*axes, -1)[tuple(slice(None) if j in factor.variables else None for j in variables)]


def log_sum_exp(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    top = np.maximum(logs.max(axis=axis, keepdims=True), -1e300)
    shifted = logs - top
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).sum(axis=axis)) + top.squeeze(axis)
