"""Makes a failing case smaller, one feature at a time, without leaving the declared features.

Hypothesis shrinks choices, not features, and stops by the clock. A kernel may be compiled anew for each
shape, so this tries few shapes, and several seeds on each, since many faults show only on some values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dwconv.testing.case import Case, Failure, Kernel, attempt
from dwconv.testing.drawing import least_size, sizes_from, spread
from dwconv.testing.features import FEATURES, SPATIAL, Features, rank_of

SEEDS = 8
"""Tried on each smaller case, after the failing case's own."""
MAX_CASES = 400

# Small values come first, since they show most faults in fewer elements. Then what saves the most work.
_FIRST = ("values", "batches", "channels", "sizes", "multipliers")


def shrink(fn: Kernel, features: Features, failure: Failure) -> Failure:
    """A failure of the same kind, such that no one step makes it simpler."""
    tried: set[Case] = set()
    while True:
        start = failure
        for name in dict.fromkeys([*_FIRST, *failure.case.features]):
            while smaller := _first_failure(fn, failure, _simpler_cases(features, failure.case, name), tried):
                failure = smaller
        if failure is start:
            return failure


def _first_failure(fn: Kernel, failure: Failure, cases: Iterator[Case], tried: set[Case]) -> Failure | None:
    for case in cases:
        if case in tried or len(tried) >= MAX_CASES:
            continue
        tried.add(case)
        for seed in dict.fromkeys([case.seed, *range(SEEDS)]):
            found = attempt(fn, replace(case, seed=seed))
            if found and found.kind == failure.kind:
                return found
    return None


def _simpler_cases(features: Features, case: Case, name: str) -> Iterator[Case]:
    """`case` with a simpler value of one feature, the simplest first."""
    field = FEATURES[name].field
    if name not in SPATIAL:
        for value in _simpler_values(features, name, getattr(case, field)):
            yield replace(case, **{field: value})
        return
    for value in _simpler_extents(features, case, name):
        changed = replace(case, **{field: value})
        # Less padding may need more input.
        least = least_size(vars(changed))
        if all(side >= low for side, low in zip(changed.size, least, strict=True)):
            yield changed
        elif name != "sizes":
            exact, by_axis = sizes_from(features, least)
            yield replace(changed, size=tuple(map(min, by_axis)) if by_axis[0] else min(exact, key=_cost))


def _simpler_values(features: Features, name: str, value: Any) -> list[Any]:
    values = list(dict.fromkeys(features.values[name]))
    if name in ("batches", "channels", "multipliers"):
        if value is None:  # no batch axis
            return [1] if 1 in values else []
        return _below(value, [each for each in values if each is not None])
    if name == "layouts":
        values = [each for each in values if rank_of(each) == rank_of(value)]
    values.sort(key=lambda each: each != FEATURES[name].default[0])
    return values[: values.index(value)][:3]


def _simpler_extents(features: Features, case: Case, name: str) -> list[Any]:
    value, rank, numbers = getattr(case, FEATURES[name].field), len(case.size), features.numbers(name)
    found = [each for each in features.of_rank(name, rank) if not isinstance(each, int)]
    count = 2 * rank if name == "paddings" else rank
    allowed: Sequence[Sequence[int]] = [numbers] * count
    if name == "sizes":
        least = least_size(vars(case))
        found, allowed = sizes_from(features, least)
        if name not in features.declared:
            allowed = [range(low, side + 1) for low, side in zip(least, value, strict=True)]
    if all(allowed):
        found.append(spread(name, [min(each) for each in allowed]))
        flat = [] if isinstance(value, str) else np.ravel(value).tolist()
        # A value that was declared whole may have no parts to change.
        if flat and all(number in each for number, each in zip(flat, allowed, strict=True)):
            for index, number in enumerate(flat):
                for lower in _below(number, allowed[index]):
                    found.append(spread(name, [*flat[:index], lower, *flat[index + 1 :]]))
    return sorted((each for each in dict.fromkeys(found) if _cost(each) < _cost(value)), key=_cost)


def _below(number: int, allowed: Sequence[int]) -> list[int]:
    """A few of the smaller numbers: the least three, the middle one and the next one down."""
    lower = sorted({each for each in allowed if each < number})
    return sorted({*lower[:3], *lower[len(lower) // 2 :][:1], *lower[-1:]})


def _cost(value: Any) -> float:
    if isinstance(value, str):
        return -1 if value == "valid" else 1.5
    return float(np.sum(value))
