"""A finished program: its IR as text, and what a call needs to know of its parameters."""

import dataclasses
import types
from typing import Any, NamedTuple

from tegula._ir.parameters import Parameter


class Origin(NamedTuple):
    """What a function that was given as MLIR brings with it."""

    switches: tuple[str, ...] = ()
    #: How many of the pipeline's passes it has been through. The rest holds only if there are any.
    passes_done: int = 0
    chip: str = ""
    #: The positions of the tensors that those passes took to be aligned, and to overlap.
    aligned: tuple[int, ...] = ()
    aliased: tuple[int, ...] = ()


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
    _forbids_fast_math: bool = False
    _attrs: tuple[tuple[str, Any], ...] = ()
    _calls_cpp: bool = False
    _forbids_overlap: bool = False
    _origin: Origin | None = None

    #: TileLang's is generic, so annotations subscript it.
    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]

    @property
    def params(self) -> list[Parameter]:
        """The declared parameters in order, and then the tensors that `T.empty` made."""
        return [self._parameters[position] for position in self._declared + self._returned]

    @property
    def buffer_map(self) -> dict[Parameter, Parameter]:
        """TVM looks a tensor's shape and dtype up by its parameter, which here has them itself."""
        return {each: each for each in self.params if each.shape is not None}

    @property
    def attrs(self) -> dict[str, Any]:
        attrs = {"global_symbol": self.name, **dict(self._attrs)}
        if self._returned:
            attrs["tilelang_out_idx"] = list(range(-len(self._returned), 0))
        return attrs

    @property
    def _pass_configs(self) -> dict[str, Any]:
        return self.attrs.get("tilelang_pass_configs", {})

    def script(self) -> str:
        return self._ir

    def show(self) -> None:
        print(self._ir)

    def __str__(self) -> str:
        return self._ir
