"""Encode the members of Gymnasium's discrete spaces, without importing Gymnasium."""

import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

# A space as plain data: a tuple (first, count) of integers, or a list or dict of such descriptions.
Shape = Any


def describe_space(space: Any, role: str) -> Shape:
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Tuple" in kinds:
        return [describe_space(part, role) for part in space.spaces]
    if "Dict" in kinds:
        return {name: describe_space(part, role) for name, part in space.spaces.items()}
    if "MultiDiscrete" in kinds:
        return _describe_ranges(space.start, space.nvec)
    if "MultiBinary" in kinds:
        return _describe_ranges(np.zeros(space.shape, int), np.full(space.shape, 2))
    if hasattr(space, "n"):
        return int(getattr(space, "start", 0)), int(space.n)
    raise ValueError(
        f"A table of values needs a discrete {role} space, but this is {space!r:.80}. If it is continuous, "
        f"discretize it with a wrapper, such as gymnasium.wrappers.Discretize{role.title()}."
    )


def _describe_ranges(firsts: Any, counts: Any) -> Shape:
    return list(map(_describe_ranges, firsts, counts, strict=True)) if np.ndim(counts) else (int(firsts), int(counts))


def _get_keys(shape: Shape) -> Any:
    return shape if isinstance(shape, dict) else range(len(shape))


def count_members(shape: Shape) -> int:
    return (
        operator.index(shape[1])
        if type(shape) is tuple
        else math.prod(count_members(shape[k]) for k in _get_keys(shape))
    )


def encode_member(member: Any, shape: Shape) -> int:
    """Return the index of `member` in its space. The last component varies fastest."""
    if type(shape) is tuple:
        is_integer = isinstance(member, int | np.integer | np.bool_) or (np.ndim(member) == 0 and member % 1 == 0)
        if not (is_integer and 0 <= int(member) - shape[0] < shape[1]):
            raise ValueError(f"The state {member!r} is not an integer from {shape[0]} to {shape[0] + shape[1] - 1}.")
        return int(member) - shape[0]
    if not hasattr(member, "__len__") or len(member) != len(shape):
        raise ValueError(f"The state {member!r} must have {len(shape)} parts.")
    index = 0
    for key in _get_keys(shape):
        index = index * count_members(shape[key]) + encode_member(member[key], shape[key])
    return index


def decode_member(index: int, shape: Shape) -> Any:
    if type(shape) is tuple:
        return shape[0] + index
    parts = {}
    for key in reversed(_get_keys(shape)):
        index, part = divmod(index, count_members(shape[key]))
        parts[key] = decode_member(part, shape[key])
    return parts if isinstance(shape, dict) else tuple(parts[key] for key in _get_keys(shape))


def is_single(states: Any, shape: Shape) -> bool:
    """Whether this is one member of the space, and not a sequence of them."""
    if type(shape) is tuple:
        return not isinstance(states, list | tuple) and np.ndim(states) == 0
    if isinstance(shape, dict):
        return isinstance(states, Mapping)
    return not hasattr(states, "__len__") or (len(states) > 0 and is_single(states[0], shape[0]))


def describe_dtypes(space: Any) -> Any:
    """Return the dtype name of an array space, a list or dict of those for a composite space, and otherwise None."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Tuple" in kinds:
        return [describe_dtypes(part) for part in space.spaces]
    if "Dict" in kinds:
        return {name: describe_dtypes(part) for name, part in space.spaces.items()}
    return np.dtype(space.dtype).name if kinds & {"MultiDiscrete", "MultiBinary"} else None


def cast_member(member: Any, dtypes: Any) -> Any:
    """Return a result of `decode_member` with the arrays that its space holds, given by `describe_dtypes`."""
    if dtypes is None:
        return member
    if isinstance(dtypes, str):
        return np.array(member, dtypes)
    if isinstance(dtypes, dict):
        return {name: cast_member(member[name], dtype) for name, dtype in dtypes.items()}
    return tuple(map(cast_member, member, dtypes, strict=True))


def flatten_mask(mask: Any, shape: Shape) -> Any:
    """Return one entry for each member of the space, from a flat mask or from Gymnasium's mask of each component."""
    if type(shape) is tuple or not hasattr(mask, "__len__") or len(mask) != len(shape):
        return mask
    if len(mask) == count_members(shape) and not isinstance(mask, Mapping) and all(map(np.isscalar, mask)):
        return mask
    allowed = np.ones(1, bool)
    for key in _get_keys(shape):
        component = flatten_mask(mask[key], shape[key])
        if np.ndim(component) == 0:  # a bit of MultiBinary: 0 and 1 force that value, and 2 allows both
            component = [component != 1, component != 0]
        if np.shape(component) != (size := count_members(shape[key]),):
            raise ValueError(f"Component {key!r} of action_mask must have {size} entries; got {np.shape(component)}.")
        allowed = np.logical_and.outer(allowed, component).ravel()
    return allowed
