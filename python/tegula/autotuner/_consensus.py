"""Compares the configurations of a tuning with each other.

1. One that leaves unwritten what another writes, and agrees with it elsewhere, is incomplete.
2. Without a reference, the rest are grouped by their results, and a majority excludes the others.
3. With no majority, a difference beyond rounding is an error, since nothing tells which is right.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from tegula._ir.program import PrimFunc
from tegula._profiling.comparison import (
    as_numbers,
    as_tensor,
    assert_mostly_close,
    root_mean_square,
)
from tegula._profiling.observation import Effect, Observation, uses_in
from tegula.autotuner._cases import Case
from tegula.autotuner._settings import Settings

#: A larger tensor is known by so many of its elements, since every trial's are kept.
_SAMPLE, _SAMPLED_TAIL = 2**16, 2**10
#: A prime, so that the samples spread over all rows and columns.
_SAMPLE_STEP = 2654435761
#: The relative error that the order of a long sum in floats of 16 bits or fewer may cause.
_NARROW_ROUNDING = 0.05


class _Digest(NamedTuple):
    """Of an `Effect`. The arrays are NumPy's, which can be sent to another machine."""

    shape: tuple[int, ...]
    values: np.ndarray
    untouched: np.ndarray
    changed: np.ndarray
    #: These count the whole tensor.
    untouched_count: int
    changed_count: int
    nan_count: int


class Evidence(NamedTuple):
    """What one trial wrote."""

    case: int
    tensors: dict[str, _Digest]
    has_narrow_floats: bool
    #: Why a difference from another trial would prove nothing, if it would not.
    doubt: str


def _digest(effect: Effect) -> _Digest:
    values = as_numbers(as_tensor(effect.value))
    count, device = values.numel(), values.device
    positions = torch.arange(min(count, _SAMPLE), device=device)
    if count > _SAMPLE:
        positions = positions * _SAMPLE_STEP % count
        positions[:_SAMPLED_TAIL] = torch.arange(count - _SAMPLED_TAIL, count, device=device)
    samples = (x.flatten()[positions].cpu().numpy() for x in (values, *effect[2:]))
    counts = (int(x.sum()) for x in (*effect[2:], values.isnan() & ~effect.untouched))
    return _Digest(tuple(values.shape), *samples, *counts)


def evidence_of(func: PrimFunc, seen: Observation, case: Case) -> Evidence:
    """Outputs that a reference has judged are left out, and so are workspaces."""
    uses, effects = uses_in(func), [*seen.outputs, *seen.in_place.values()]
    if case.expected is not None and not case.is_in_place:
        effects = []
    effects = [each for each in effects if each.name not in uses.workspaces] or effects
    kinds = [each.dtype for each in func._parameters if each.shape is not None]
    given = [x.dtype for x in seen.arguments if case.is_made_up]
    doubt = ""
    if uses.is_order_dependent:
        doubt = "they depend on the order of atomic operations"
    elif torch.int32 in given or torch.int64 in given:
        doubt = "the made-up integers may be no valid input"
    tensors = {effect.name: _digest(effect) for effect in effects}
    is_finite = all(np.isfinite(x.values[~x.untouched]).all() for x in tensors.values())
    if case.is_made_up and not is_finite:
        doubt = "the made-up inputs give results that are not finite"
    is_narrow = any(kind.kind == "float" and kind.bits <= 16 for kind in kinds)
    return Evidence(case.number, tensors, is_narrow, doubt)


def _comparable(a: Evidence, b: Evidence) -> list[tuple[str, _Digest, _Digest]]:
    """Results that differ in their inputs or their shapes, as a workspace may, are left out."""
    pairs = [(name, x, b.tensors[name]) for name, x in a.tensors.items() if name in b.tensors]
    return [(name, x, y) for name, x, y in pairs if a.case == b.case and x.shape == y.shape]


def _lacks(mine: _Digest | None, theirs: _Digest) -> bool:
    if mine is None or mine.untouched_count == math.prod(mine.shape):
        return theirs.changed_count > 0
    if mine.shape != theirs.shape:
        return False
    # The counts prove it even where the sample misses it.
    is_certain = mine.untouched_count + theirs.changed_count > math.prod(mine.shape)
    return is_certain or bool((mine.untouched & theirs.changed).any())


class Jury:
    """`titles` has one for each configuration."""

    def __init__(self, name: str, titles: Sequence[str], settings: Settings) -> None:
        self._name, self._titles, self._settings = name, titles, settings

    def _difference(self, a: Evidence, b: Evidence, *, where_written: bool = False) -> str | None:
        """The name of a tensor in which they differ by more than the tolerances allow."""
        rtol, ratio = self._settings.rtol, self._settings.max_mismatched_ratio
        for name, x, y in _comparable(a, b):
            kept = ~x.untouched if where_written else ~(x.untouched & y.untouched)
            mine, theirs = torch.from_numpy(x.values[kept]), torch.from_numpy(y.values[kept])
            atol = self._settings.atol
            if theirs.is_floating_point():
                # The error of a sum follows the size of its terms, however small it comes out.
                atol = max(atol, rtol * root_mean_square(theirs.nan_to_num(0, 0, 0)))
            try:
                assert_mostly_close(mine, theirs, rtol, atol, ratio)
            except AssertionError:
                return name
            if x.nan_count != y.nan_count and not where_written:
                return name
        return None

    def _gross_difference(self, a: Evidence, b: Evidence) -> str | None:
        """Unlike `_difference`, it allows for a different order of rounding, or of ties."""
        settings = self._settings
        for name, x, y in _comparable(a, b):
            kept = ~(x.untouched & y.untouched)
            mine, theirs = torch.from_numpy(x.values[kept]), torch.from_numpy(y.values[kept])
            if theirs.is_floating_point():
                error = root_mean_square((mine - theirs).nan_to_num(0, 0, 0))
                share = max(settings.rtol, _NARROW_ROUNDING * a.has_narrow_floats)
                is_gross = error > share * root_mean_square(theirs.nan_to_num(0, 0, 0))
                is_gross |= x.nan_count != y.nan_count
            else:
                wrong = (mine != theirs) & ((mine - theirs).abs() > settings.atol)
                is_gross = int(wrong.sum()) > settings.max_mismatched_ratio * wrong.numel()
            if is_gross:
                return name
        return None

    def _incomplete(self, found: Mapping[int, Evidence]) -> dict[int, str]:
        reasons = {}
        for name in dict.fromkeys(name for each in found.values() for name in each.tensors):
            writers = {n: each.tensors[name] for n, each in found.items() if name in each.tensors}
            ranked = sorted(writers, key=lambda n: -writers[n].changed_count)
            for position, each in found.items():
                mine = each.tensors.get(name)
                if mine is None and any(x.changed_count for x in each.tensors.values()):
                    # It has results, and no use for this tensor.
                    continue
                for other in ranked:
                    if other == position or (
                        mine and mine.changed_count >= writers[other].changed_count
                    ):
                        break
                    if _lacks(mine, writers[other]) and (
                        self._settings.checks_results
                        or not self._difference(each, found[other], where_written=True)
                    ):
                        title = self._titles[other]
                        reasons[position] = (
                            f"it leaves out elements of '{name}' that {title} writes"
                        )
                        break
        # Where each lacks something that another has, none is the better.
        return reasons if len(reasons) < len(found) else {}

    def _outvoted(self, found: Mapping[int, Evidence]) -> dict[int, str]:
        """Of trials on the same inputs."""
        groups: list[list[int]] = []
        for position, each in found.items():
            group = next((x for x in groups if not self._difference(each, found[x[0]])), None)
            if group is None:
                groups.append(group := [])
            group.append(position)
        largest, *others = sorted(groups, key=len, reverse=True)
        leader, title = found[largest[0]], self._titles[largest[0]]
        if 2 * len(largest) > len(found):
            share = f"{len(largest)} of {len(found)} give, such as {title}"
            return {
                n: f"its '{self._difference(found[n], leader) or 'result'}' is not what {share}"
                for group in others
                for n in group
            }
        for position, *_ in others:
            if name := self._gross_difference(found[position], leader):
                problem = (
                    f"'{self._name}' gives another '{name}' with {self._titles[position]} than "
                    f"with {title}"
                )
                if not (doubt := leader.doubt and found[position].doubt):
                    raise RuntimeError(
                        f"{problem}, and nothing tells which is right; give autotune a ref_prog, "
                        "or skip_check=True if both are"
                    )
                warnings.warn(f"{problem}, but {doubt}, so results are not compared", stacklevel=1)
                break
        return {}

    def reject(self, found: Mapping[int, Evidence]) -> dict[int, str]:
        """Why each of the configurations that are wrong is so, by its position."""
        reasons = self._incomplete(found)
        if not self._settings.checks_results:
            rest = {n: each for n, each in found.items() if n not in reasons}
            for case in sorted({each.case for each in rest.values()}):
                reasons |= self._outvoted({n: x for n, x in rest.items() if x.case == case})
        return reasons
