"""Calls a kernel on poisoned memory, to learn which elements it writes."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from tegula._ir.core import new_context, operations_in
from tegula._ir.parameters import ZeroedOutput
from tegula._ir.program import PrimFunc
from tegula._launch import arrays
from tegula._launch.launcher import Launcher
from tegula._mlir import ir
from tegula._profiling.comparison import as_numbers, as_tensor, assert_mostly_close

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
#: For each op that writes a tensor without reading it, the number of that operand.
_DESTINATIONS = {"tile.fill": 0, "tile.store": 1, "tile.copy": 1, "tile.tma_store": 1}
#: Every float type that is poisoned holds it, and few operations leave it as it is.
_FLOAT_POISON = -40.0


class Effect(NamedTuple):
    """What a call did to one tensor."""

    name: str
    #: Its contents after a call on the inputs as they were given.
    value: Any
    #: The elements that stayed as they were, whatever they had held.
    untouched: torch.Tensor
    #: The elements that changed by more than rounding could explain.
    changed: torch.Tensor


class Observation(NamedTuple):
    arguments: list[Any]
    outputs: list[Effect]
    #: By position, for the arguments that were watched.
    in_place: dict[int, Effect]


class Uses(NamedTuple):
    """How a traced program treats its tensors. The defaults assume the worst."""

    #: The names of the parameters that are never read.
    write_only: frozenset[str] = frozenset()
    #: The names of those that one kernel writes and a later one only reads.
    workspaces: frozenset[str] = frozenset()
    #: Whether strange floats could make it hang, or fail an assertion.
    is_fragile: bool = True
    #: Whether it uses what an atomic returns, which depends on the order of the threads.
    is_order_dependent: bool = True


def _is_used(op: Any) -> bool:
    return any(True for result in op.results for _ in result.uses)


def _accesses(tensor: Any) -> Iterator[tuple[Any, bool]]:
    """Each op that touches it, and whether that may read it."""
    for use in tensor.uses:
        op = use.owner.operation
        if op.name in ("tile.slice", "tile.view"):
            yield from _accesses(op.result)
        elif op.name != "tile.load" or _is_used(op):
            yield op, _DESTINATIONS.get(op.name) != use.operand_number


def _is_workspace(accesses: Iterable[tuple[Any, bool]], kernels: list[Any]) -> bool:
    writers: list[Any] = []
    readers: list[Any] = []
    for op, reads in accesses:
        writes = not reads or op.name == "tile.atomic"
        while op is not None and op.name != "tile.kernel":
            op = op.parent
        if op is not None:
            (writers if writes else readers).append(kernels.index(op))
    return bool(writers and readers) and max(writers) < max(readers)


@functools.lru_cache(maxsize=1)
def uses_in(func: PrimFunc) -> Uses:
    if not func._ir:
        return Uses()
    module = ir.Module.parse(func._ir, new_context())
    arguments = module.body.operations[0].regions[0].blocks[0].arguments
    pairs = zip(func._parameters, arguments, strict=False)
    named = {each.name: list(_accesses(x)) for each, x in pairs if each.shape is not None}
    ops = [op.operation for op in operations_in(module)]
    kernels = [op for op in ops if op.name == "tile.kernel"]
    return Uses(
        frozenset(name for name, found in named.items() if not any(reads for _, reads in found)),
        frozenset(name for name, found in named.items() if _is_workspace(found, kernels)),
        any(op.name in ("scf.while", "tile.assert") for op in ops),
        any(op.name == "tile.atomic" and _is_used(op) for op in ops),
    )


def _view_of_bits(value: Any) -> Any:
    size = value.dtype.itemsize
    return value.view(f"i{size}") if arrays.is_numpy(value) else value.view(_INTEGERS[size])


def _bits(value: Any) -> torch.Tensor:
    return as_tensor(_view_of_bits(value))


def _call(launcher: Launcher, arguments: Sequence[Any], bits: int) -> list[Any]:
    """A new output may hold an earlier result, which would hide what the kernel leaves out."""
    simulated = launcher.to_simulate(arguments)
    run: Callable[[], object]
    if simulated is None and not launcher.program.request.is_simulated:
        loaded, call = launcher.bind(arguments)
        run = functools.partial(loaded.launch, call.arguments)
    else:
        from tegula._simulator import launch

        run, call = launch.prepare(simulated or launcher, arguments, launch.Options(progress=False))
    for parameter, output in zip(launcher.outputs, call.outputs, strict=True):
        if not isinstance(parameter, ZeroedOutput):
            _view_of_bits(output)[...] = bits
    run()
    return call.outputs


def as_list(result: Any) -> list[Any]:
    return [] if result is None else list(result) if isinstance(result, list | tuple) else [result]


class Observer:
    """`copy_inputs` gives new copies of the kernel's arguments each time."""

    def __init__(
        self, launcher: Launcher, copy_inputs: Callable[[], list[Any]], rtol: float, atol: float
    ) -> None:
        self._launcher, self._copy_inputs, self._bounds = launcher, copy_inputs, (rtol, atol)
        self._inputs = launcher.inputs
        self._uses = uses_in(launcher.program.func)

    def _written(self, arguments: Sequence[Any]) -> list[int]:
        positions = [n for n in self._launcher.accesses.written_inputs if n < len(arguments)]
        return [n for n in positions if hasattr(arguments[n], "__dlpack__")]

    def _poison(self, arguments: Sequence[Any], positions: Iterable[int]) -> None:
        """Integers that the kernel reads are spared, since they may be locks or counts."""
        for position in positions:
            parameter, value = self._inputs[position], arguments[position]
            is_write_only = parameter.name in self._uses.write_only
            if parameter.dtype.kind == "float" and not parameter.dtype._is_storage_only:
                if is_write_only or not self._uses.is_fragile:
                    value[...] = _FLOAT_POISON
            elif is_write_only:
                _view_of_bits(value)[...] ^= 1

    def _in_place(
        self, run: Callable[[list[Any]], Any], arguments: list[Any], positions: Sequence[int]
    ) -> tuple[Any, dict[int, Effect]]:
        """What `run` returns, and its effects on those arguments."""
        before = {
            n: (_bits(arguments[n]).clone(), as_tensor(arguments[n]).clone()) for n in positions
        }
        returned, effects = run(arguments), {}
        for position, (bits, old) in before.items():
            name, value = self._inputs[position].name, arguments[position]
            untouched = _bits(value) == bits
            changed = ~untouched
            if old.is_floating_point() and name not in self._uses.write_only:
                changed &= self._differ(as_tensor(value), old)
            effects[position] = Effect(name, value, untouched, changed)
        return returned, effects

    def _once(self, run: Callable[[list[Any], int], list[Any]], is_second: bool) -> Observation:
        arguments = self._copy_inputs()
        positions, bits = self._written(arguments), 0 if is_second else -1
        if is_second:
            self._poison(arguments, positions)
        returned, in_place = self._in_place(lambda x: run(x, bits), arguments, positions)
        outputs = []
        for parameter, value in zip(self._launcher.outputs, returned, strict=False):
            untouched = _bits(value) == bits
            outputs.append(Effect(parameter.name, value, untouched, ~untouched))
        return Observation(arguments, outputs, in_place)

    def _observe(self, run: Callable[[list[Any], int], list[Any]]) -> Observation:
        first = self._once(run, is_second=False)
        if not any(each.untouched.any() for each in (*first.outputs, *first.in_place.values())):
            return first
        # An element may have been given the very value that it held.
        second = self._once(run, is_second=True)

        def merged(a: Effect, b: Effect) -> Effect:
            return a._replace(untouched=a.untouched & b.untouched, changed=a.changed | b.changed)

        outputs = list(map(merged, first.outputs, second.outputs))
        in_place = {n: merged(each, second.in_place[n]) for n, each in first.in_place.items()}
        return Observation(first.arguments, outputs, in_place)

    def of_kernel(self) -> Observation:
        return self._observe(functools.partial(_call, self._launcher))

    def compare(
        self, seen: Observation, expected: Sequence[Any], ratio: float, magnitude: float
    ) -> None:
        """With the outputs or, if there are none, with the arguments. None stands for any value."""
        names = [each.name for each in seen.outputs or self._inputs]
        values = [each.value for each in seen.outputs] or seen.arguments
        for position, (name, value, wanted) in enumerate(zip(names, values, expected, strict=True)):
            if value is None or wanted is None:
                continue
            unwritten = seen.outputs[position].untouched if seen.outputs else None
            effect = None if seen.outputs else seen.in_place.get(position)
            if effect and effect.untouched.shape == (tensor := as_tensor(wanted)).shape:
                unwritten = effect.untouched & self._differ(as_tensor(value), tensor)
            sides = f"'{name}'", "the reference"
            assert_mostly_close(
                value,
                wanted,
                *self._bounds,
                ratio,
                names=sides,
                unwritten=unwritten,
                input_magnitude=magnitude,
            )

    def check_overwritten(self, seen: Observation, reference: Callable[..., Any]) -> None:
        """Refuses elements that are right only because an argument held the answer beforehand.

        One value in all of them, such as zero, is taken for a fill that the kernel relies on.
        """
        suspects = {}
        for position, effect in seen.in_place.items():
            left = _bits(effect.value)[effect.untouched]
            if effect.name in self._uses.write_only and (left != left[:1]).any():
                suspects[position] = effect
        if suspects:
            wanted = self._observe(lambda arguments, _: as_list(reference(*arguments))).in_place
            for position, effect in suspects.items():
                if count := int((effect.untouched & wanted[position].changed).sum()):
                    raise AssertionError(
                        f"{count} elements of '{effect.name}' were never written, and only held "
                        "the right values before the call"
                    )

    def _differ(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        pair = as_numbers(a).double(), as_numbers(b.to(a.device)).double()
        return ~torch.isclose(*pair, *self._bounds, equal_nan=True)
