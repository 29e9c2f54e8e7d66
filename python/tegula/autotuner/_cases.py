"""The inputs of trials, and the results that they must give."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tegula._ir.parameters import Parameter, pointer
from tegula._ir.program import PrimFunc
from tegula._launch import arrays
from tegula._launch.launcher import output_positions
from tegula._profiling.comparison import magnitude_of
from tegula._profiling.observation import as_list
from tegula._profiling.snapshot import Snapshot
from tegula._profiling.supply import make_up
from tegula.autotuner._settings import Settings
from tegula.math import next_power_of_2

#: A smaller number in a configuration is rather a count of stages or warps.
_TILE = 8


@dataclasses.dataclass(frozen=True)
class Case:
    inputs: Snapshot
    #: Trials with the same number ran on the same inputs.
    number: int
    #: That of the largest input.
    magnitude: float
    is_made_up: bool
    #: What the reference returned or, if that was nothing, what it left in its arguments.
    expected: Snapshot | None = None
    is_in_place: bool = False


def outline(value: Any) -> Any:
    """What a tuning depends on. For a run-time scalar that is nothing."""
    if not hasattr(value, "__dlpack__"):
        return None
    return tuple(value.shape), value.dtype


def buckets(
    parameters: Sequence[Parameter | None],
    outlines: Sequence[Any],
    configs: Sequence[Mapping[str, Any]],
) -> list[Any]:
    """The outlines, with all that a tuning depends on in place of each dynamic size.

    That is the next power of two, and the largest of the configurations' tiles that divides it,
    since a configuration that was checked on whole tiles may be wrong on a ragged one.
    """
    tiles = {x for config in configs for x in config.values() if type(x) is int and x >= _TILE}

    def bucket(declared: Any, size: int) -> Any:
        if isinstance(declared, int) or size == 0:
            return size
        return next_power_of_2(size), max((x for x in tiles if size % x == 0), default=1)

    return [
        (tuple(map(bucket, parameter.shape or (), found[0])), found[1])
        if found and parameter and len(parameter.shape or ()) == len(found[0])
        else found
        for parameter, found in zip(parameters, outlines, strict=True)
    ]


def _refuse_addresses(parameters: Sequence[Parameter], values: Sequence[Any]) -> None:
    for parameter, value in zip(parameters, values, strict=False):
        is_address = value is not None and outline(value) is None and value != 0
        if parameter.dtype is pointer and (is_address or parameter.shape is not None):
            raise ValueError(
                f"'{parameter.name}' holds an address, and trials cannot copy the memory there; "
                "pass a tensor, or tune without an executor on inputs from supply_prog"
            )


class Cases:
    """Configurations share a case unless their parameters differ, as a workspace's may."""

    def __init__(
        self, given: Sequence[Any] | None, out_idx: Any, settings: Settings, device: str
    ) -> None:
        self._given, self._out_idx, self._settings, self._device = given, out_idx, settings, device
        self._latest: tuple[str, Case] | None = None
        self._numbers: dict[int | str, int] = {}
        self._is_made_up = given is None and not settings.supply_prog

    def _parameters(self, func: PrimFunc) -> list[Parameter]:
        outputs = output_positions(func, self._out_idx)
        return [func._parameters[n] for n in func._declared if n not in outputs]

    def _make_up(self, parameter: Parameter) -> Any:
        try:
            return make_up(parameter, self._settings.supply_type, self._device)
        except ValueError:
            raise ValueError(
                f"no value can be made up for '{parameter.name}', which is not a tensor of numbers "
                "with static sizes; tune with supply_prog, or inside set_autotune_inputs"
            ) from None

    def _values(self, parameters: list[Parameter]) -> Sequence[Any]:
        supply = self._settings.supply_prog
        if self._given is not None:
            values = self._given
        else:
            values = as_list(supply(parameters)) if supply else list(map(self._make_up, parameters))
        if len(values) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters)
            raise TypeError(f"tuning needs an input for each of ({names}), and got {len(values)}")
        if self._given is not None or self._settings.executor:
            _refuse_addresses(parameters, values)
        return values

    @functools.cached_property
    def _gpus(self) -> list[torch.device]:
        return [] if self._device == "cpu" else [torch.device(self._device)]

    def outlines(self, func: PrimFunc, configs: Sequence[Mapping[str, Any]]) -> list[Any]:
        """Those of the inputs, unless the function's own parameters decide them."""
        if self._is_made_up:
            return []
        parameters = self._parameters(func)
        with torch.random.fork_rng(self._gpus):
            return buckets(parameters, list(map(outline, self._values(parameters))), configs)

    def _make(self, parameters: list[Parameter], number: int) -> Case:
        settings = self._settings
        # Whether a tuning was on record must not change the numbers that a program draws later.
        with torch.random.fork_rng(self._gpus):
            values = self._values(parameters)
            case = Case(Snapshot(values), number, magnitude_of(values), self._is_made_up)
            if settings.ref_prog is None or not settings.checks_results:
                return case
            copies = case.inputs.restore(self._device)
            returned = as_list(settings.ref_prog(*copies))
        tensors = [x if arrays.is_torch(x) or arrays.is_numpy(x) else None for x in copies]
        expected = Snapshot(returned or tensors)
        return dataclasses.replace(case, expected=expected, is_in_place=not returned)

    def of(self, func: PrimFunc) -> Case:
        parameters, settings = self._parameters(func), self._settings
        is_supplied = self._given is None and not self._is_made_up
        # Without a reference, configurations are compared, and so need the same inputs.
        is_compared = settings.ref_prog is None and not settings.skip_check
        is_fresh = is_supplied and not settings.cache_input_tensors and not is_compared
        # Only one is kept, since each may fill much of the GPU.
        if is_fresh or self._latest is None or self._latest[0] != repr(parameters):
            # A supplier need not give the same values twice.
            identity = len(self._numbers) if is_supplied else repr(parameters)
            number = self._numbers.setdefault(identity, len(self._numbers))
            self._latest = repr(parameters), self._make(parameters, number)
        return self._latest[1]
