"""Directed graphs without cycles: reading a given one, and learning one. A graph is each variable's parents."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from sprylearn.graphical._counts import ContingencyCounter

type Graph = list[tuple[int, ...]]

_MAX_FAILED_MOVES = 20  # moves that may fail to beat the best graph


def sort_topologically(graph: Graph, names: Sequence[Any]) -> list[int]:
    try:
        return list(TopologicalSorter(dict(enumerate(graph))).static_order())
    except CycleError as error:
        cycle = " -> ".join(repr(names[j]) for j in error.args[1])
        raise ValueError(f"structure has a cycle: {cycle}. Remove one of its edges.") from None


def read_structure(structure: Any, names: list[Any]) -> Graph:
    """From (parent, child) pairs, or a mapping from each child to its parents."""
    if isinstance(structure, Mapping):
        listed = {child: [of] if isinstance(of, str | int) else of for child, of in structure.items()}
        edges = [(parent, child) for child, parents in listed.items() for parent in parents]
    else:
        edges = list(structure)
    position = {name: j for j, name in enumerate(names)}
    parents: list[dict[int, None]] = [{} for _ in names]
    for edge in edges:
        if isinstance(edge, str) or np.shape(np.array(edge, object)) != (2,):
            raise ValueError(f"structure must list (parent, child) pairs, but it has {edge!r}.")
        parent, child = (find_variable(name, position, "structure") for name in edge)
        parents[child][parent] = None
    graph = [tuple(of_child) for of_child in parents]
    sort_topologically(graph, names)
    return graph


def find_variable(name: Any, position: dict[Any, int], argument: str) -> int:
    if not isinstance(name, str | int | np.integer) or name not in position:
        raise ValueError(f"{argument} names {name!r}, which is not among the columns {list(position)[:20]}.")
    return position[name]


def run_chow_liu(counter: ContingencyCounter, bar: Any) -> Graph:
    """The likeliest tree, rooted in the first column (Chow and Liu, 1968), by Prim's algorithm."""
    d = len(counter.states)
    graph: Graph = [()] * d
    outside, nearest, strengths, newest = np.arange(1, d), np.zeros(d, int), np.full(d, -np.inf), 0
    while len(outside):
        gains, weights = counter.compute_gains(newest, (), outside)
        denominators: np.ndarray = np.where(weights > 0, weights, 1)
        mutual: np.ndarray = gains / denominators
        mutual = mutual.round(12)  # so that rounding errors do not break ties
        closer = mutual > strengths[outside]
        strengths[outside[closer]], nearest[outside[closer]] = mutual[closer], newest
        newest = int(outside[strengths[outside].argmax()])
        graph[newest], outside = (int(nearest[newest]),), outside[outside != newest]
        bar.update()
    return graph


def run_hill_climbing(counter: ContingencyCounter, max_parents: float, bar: Any) -> Graph:
    """Add, remove or reverse the edge that helps BIC most, never returning to a graph.

    Going on for a while past the best graph crosses the plateaus of graphs that are equivalent.
    """
    d = len(counter.states)
    toggles = cache(lambda child, parents: _compute_toggle_gains(counter, child, parents, max_parents))
    graph: Graph = [()] * d
    gains = np.array([toggles(child, ()) for child in range(d)])  # of toggling the edge from a column to a row
    edges, is_descendant = np.zeros((d, d), bool), np.zeros((d, d), bool)  # [child, parent] and [descendant, ancestor]
    best, gain_since_best, failures, seen = graph, 0.0, 0, {tuple(graph)}
    rounding = 1e-11 * counter.weight
    while failures < _MAX_FAILED_MOVES:
        children, parents = np.nonzero(edges)
        reversible = ~(edges[children] & is_descendant[:, parents].T).any(axis=1)
        reversals = np.where(reversible, gains[children, parents] + gains[parents, children], -np.inf)
        moves = np.append(np.where(is_descendant.T, -np.inf, gains).T, reversals)
        while (top := moves.max()) > -np.inf:
            move = int((moves >= top - rounding).argmax())
            parent, child = divmod(move, d) if move < d * d else (parents[move - d * d], children[move - d * d])
            changed = [(int(child), int(parent))] + [(int(parent), int(child))] * (move >= d * d)
            moved = graph.copy()
            for head, tail in changed:
                moved[head] = tuple(sorted({tail} ^ set(graph[head])))
            if tuple(moved) not in seen:
                break
            moves[move] = -np.inf
        else:
            break
        graph, gain_since_best, failures = moved, gain_since_best + top, failures + 1
        seen.add(tuple(graph))
        if gain_since_best > rounding:
            best, gain_since_best, failures = graph, 0.0, 0
        only_adds = not edges[child, parent]
        for head, tail in changed:
            edges[head, tail] ^= True
            gains[head] = toggles(head, graph[head])
        _update_descendants(is_descendant, graph, (int(parent), int(child)) if only_adds else None)
        bar.update()
    return best


def _update_descendants(is_descendant: np.ndarray, graph: Graph, added: tuple[int, int] | None) -> None:
    if added:
        parent, child = added
        every = np.arange(len(graph))
        is_descendant[is_descendant[:, child] | (every == child)] |= is_descendant[parent] | (every == parent)
        return
    for child in sort_topologically(graph, range(len(graph))):
        is_descendant[child] = is_descendant[list(graph[child])].any(axis=0)
        is_descendant[child, list(graph[child])] = True


def _compute_toggle_gains(
    counter: ContingencyCounter, child: int, parents: tuple[int, ...], max_parents: float
) -> np.ndarray:
    """The gain in log-likelihood less half of log(rows) a parameter, if a variable joins or leaves the parents."""
    states = counter.states.astype(float)

    def compute_addition_gains(others: tuple[int, ...], candidates: np.ndarray) -> np.ndarray:
        gains, weights = counter.compute_gains(child, others, candidates)
        log_weights = np.log(weights.clip(2))
        penalties = count_new_parameters(others)[candidates] * log_weights
        return gains - penalties / 2

    def count_new_parameters(others: tuple[int, ...]) -> np.ndarray:
        count_per_state = float(states[list(others)].prod()) * (float(states[child]) - 1)
        return count_per_state * (states - 1)

    gains = np.full(len(states), -np.inf)
    # No variable can add more than its own entropy, or the child's, so costlier ones need no counting.
    max_entropies = np.log(states.clip(max=float(states[child])))
    penalties = count_new_parameters(parents) * math.log(max(counter.weight, 2))
    is_candidate = penalties / 2 < counter.weight * max_entropies
    is_candidate[[child, *parents]] = False
    if len(parents) < max_parents and is_candidate.any():
        gains[is_candidate] = compute_addition_gains(parents, np.flatnonzero(is_candidate))
    for parent in parents:
        gains[parent] = -compute_addition_gains(
            tuple(other for other in parents if other != parent), np.array([parent])
        )[0]
    return gains
