"""Says where each argument of a compiled kernel comes from, so that its calls can be repeated."""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from tegula._ir.parameters import Parameter, Pointee, Scratch
from tegula._ir.sizes import symbols_in
from tegula._launch import arrays, plan
from tegula._launch.accesses import Accesses
from tegula._launch.arguments import Binder, Call
from tegula._launch.gpu import GpuProgram, Prepared
from tegula._launch.shortcuts import Allocation, Duties, Freedom, Shortcuts, Source, Step


def _freedom_of(parameter: Parameter) -> Freedom:
    """For a parameter on which no shape, grid or tensor map depends."""
    if parameter.shape is not None or parameter._is_pointer:
        return None
    if parameter.dtype.kind == "float":
        return float if parameter.dtype in ("float32", "float64") else None
    values = parameter.dtype._values
    return values[0], min(values[-1], 2**63 - 1)


class KernelShortcuts(Shortcuts):
    def __init__(
        self,
        name: str,
        binder: Binder,
        launches: Sequence[dict[str, Any]],
        accesses: Accesses,
        is_tuple: bool,
    ) -> None:
        parameters, computed = binder.parameters, plan.computes_with(launches)
        sizes = [size for x in parameters for size in (*(x.shape or ()), *(x.strides or ()))]
        symbols = {symbol.name for symbol in symbols_in(sizes)}
        symbols |= {name for x in parameters for each in x._conditions for name in each.names}
        self._name = name
        self._binder, self._accesses, self._is_tuple = binder, accesses, is_tuple
        self._freedoms = [
            None if n in computed or parameters[n].name in symbols else _freedom_of(parameters[n])
            for n in binder.inputs
        ]
        super().__init__(self._freedoms)

    def record_call(
        self, args: tuple[Any, ...], call: Call, program: GpuProgram, launches: Sequence[Prepared]
    ) -> None:
        # Without a tensor, the key would not say which device the call is for.
        if not self.lacks(args) or not any(map(arrays.is_torch, args)):
            return
        binder = self._binder
        given = zip(binder.inputs, args, self._freedoms, strict=True)
        varying = [position for position, x, freedom in given if freedom or arrays.is_torch(x)]
        scratch = [n for n, x in enumerate(binder.parameters) if isinstance(x, Scratch)]
        added = range(len(binder.parameters), len(call.arguments))
        positions = *varying, *binder.outputs, *scratch, *added
        sources = {n: Source(value) for value, n in enumerate(positions)}
        for position, each in enumerate(binder.parameters):
            if isinstance(each, Pointee) and each.pointer_position in sources:
                sources[position] = sources[each.pointer_position]
        made = zip((*binder.outputs, *scratch), (*call.outputs, *call.scratch), strict=True)
        allocations = [
            Allocation(tensor, 0 if self._accesses.needs_zeros(n, binder.parameters[n]) else None)
            for n, tensor in made
        ]
        allocations += [Allocation(x, 0 if is_zeroed else None) for x, is_zeroed in call.workspaces]
        steps, results = [Step(program, launches, sources)], range(len(call.outputs))
        self.record(
            args, steps, allocations, results, self._is_tuple, self._duties(args, call, sources)
        )

    def _duties(self, args: tuple[Any, ...], call: Call, sources: Mapping[int, Source]) -> Duties:
        """Python takes the calls in which a tracer or forward mode may be active."""

        def place(position: int) -> tuple[int | None, int]:
            """An address that was given as a number stays as it is."""
            argument: Any = call.arguments[position]
            fixed = getattr(argument, "address", argument)
            return (sources[position].value, 0) if position in sources else (None, fixed)

        neighbours = []
        for first, second, low, high in call.neighbours:
            (one, start), (other, other_start) = place(first), place(second)
            bounds = (max(-(2**63), min(x - start + other_start, 2**63 - 1)) for x in (low, high))
            neighbours.append((one, other, next(bounds), next(bounds)))
        from tegula._launch import history  # It imports torch.

        torch, written = sys.modules["torch"], self._accesses.written_inputs
        mark = functools.partial(history.mark_call, self._name, written)
        return Duties(
            [torch._C._is_tracing],
            [
                (vars(torch.fx._symbolic_trace), "_is_fx_tracing_flag", False),
                (vars(torch.autograd.forward_ad), "_current_level", -1),
            ],
            mark if self._accesses.gives_floats else None,
            [
                torch._C._are_functorch_transforms_active,
                torch._C._dynamo.eval_frame.get_eval_frame_callback,
            ],
            [n for n in written if arrays.is_torch(args[n])],
            neighbours,
        )
