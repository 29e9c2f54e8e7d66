"""Which of its arguments a compiled kernel touches, and which it writes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tegula._ir.parameters import Parameter, Scratch, ZeroedOutput, pointer
from tegula._launch import plan


class Accesses(NamedTuple):
    """A pointer counts where the kernel computes with it. One that it loads goes unseen."""

    #: Positions among the parameters in the IR.
    used: frozenset[int]
    written: frozenset[int]
    #: Positions among the arguments of a call.
    written_inputs: tuple[int, ...]
    #: Whether it writes anything that could have a derivative.
    gives_floats: bool

    def needs_zeros(self, position: int, parameter: Parameter) -> bool:
        """Whether a tensor that a call allocates must be cleared. Unused scratch need not be."""
        if isinstance(parameter, Scratch):
            return parameter.is_zeroed and position in self.used
        return isinstance(parameter, ZeroedOutput)


def accesses_of(
    launches: Sequence[dict[str, Any]],
    parameters: Sequence[Parameter],
    inputs: Sequence[int],
    outputs: Sequence[int],
) -> Accesses:
    used, written, reached = set(), set(), set()
    for entry in (entry for launch in launches for entry in launch["parameters"]):
        # The compiler's workspaces follow the parameters.
        if (position := plan.passed_position(entry)) is None or position >= len(parameters):
            continue
        parameter = parameters[position]
        if parameter.shape is not None or parameter._is_pointer:
            used.add(position)
            if entry.get("written"):
                written.add(position)
                reached.add(getattr(parameter, "pointer_position", position))
    kinds = [parameters[n].dtype for n in reached if n in inputs or n in outputs]
    return Accesses(
        frozenset(used),
        frozenset(written),
        tuple(number for number, position in enumerate(inputs) if position in reached),
        any(kind is pointer or kind.kind == "float" for kind in kinds),
    )
