"""A finished program: its IR as text, and what a call needs to know of its parameters."""

import dataclasses

from tegula._ir.parameters import Parameter


@dataclasses.dataclass(frozen=True, eq=False)
class PrimFunc:
    """A traced function, ready for `tegula.compile`."""

    name: str
    _ir: str
    #: In the order of the arguments in the IR.
    _parameters: tuple[Parameter, ...]
    #: The positions of the parameters that the function declares, in the order of its signature.
    _declared: tuple[int, ...]
    #: The positions of the tensors that `T.empty` made, in the order in which they are returned.
    _returned: tuple[int, ...]
    #: Whether its result can depend on the threads, of which the CPU's own code has none.
    _uses_threads: bool
    _needs_blackwell: bool = False

    def __str__(self) -> str:
        return self._ir
