"""What a caller in C passes, and the header that tells it."""

from collections.abc import Sequence
from typing import NamedTuple

from tegula._export import spelling
from tegula._ir.buffer import Size
from tegula._ir.dtypes import dtype
from tegula._ir.expr import Expr, Symbol
from tegula._ir.parameters import Parameter, Pointee, Scratch, ZeroedOutput
from tegula._ir.program import PrimFunc
from tegula._ir.sizes import symbols_in
from tegula._launch.accesses import Accesses

#: Only a file that starts so is ever replaced.
MARK = "// Written by `tegula export`, which replaces this file when it runs again."


class Given(NamedTuple):
    """One parameter of the C function."""

    #: The name in the header, and that in the source, where it must not hide the runtime's names.
    name: str
    variable: str
    parameter: Parameter
    #: Its place among the kernel's parameters, or None for a dynamic size.
    position: int | None

    @property
    def c_type(self) -> str:
        kind = self.parameter.dtype
        if self.position is None:
            return "int64_t"
        if self.parameter.shape is not None or self.parameter._is_pointer:
            return "CUdeviceptr"
        native = {"bool": "bool", "float32": "float", "float64": "double"}
        return native.get(kind, f"{'' if kind.kind == 'int' else 'u'}int{8 * kind.bytes}_t")


def _dynamic_sizes(func: PrimFunc, listed: tuple[int, ...]) -> list[Parameter]:
    """In the order in which the signature first names them."""
    parameters = func._parameters
    hidden = [each for n, each in enumerate(parameters) if n not in listed]
    kinds: dict[str, dtype] = {}
    for each in [*(parameters[n] for n in listed), *hidden]:
        for symbol in symbols_in((each.shape or ()) + (each.strides or ())):
            kinds.setdefault(symbol.name, symbol.dtype)
    kinds |= {each.name: each.dtype for each in hidden if each.shape is None}
    scalars = {parameters[n].name for n in listed if parameters[n].shape is None}
    return [Parameter(name, kind) for name, kind in kinds.items() if name not in scalars]


class Interface:
    def __init__(
        self, func: PrimFunc, parameters: Sequence[Parameter], accesses: Accesses, prefix: str
    ) -> None:
        """`parameters` are the function's, and then its workspaces."""
        self.parameters, self.accesses, self.prefix = parameters, accesses, prefix
        listed = func._declared + func._returned
        passed: list[tuple[Parameter, int | None]] = [(func._parameters[n], n) for n in listed]
        passed += [(size, None) for size in _dynamic_sizes(func, listed)]
        *names, self._kernel, self._stream = spelling.identifiers(
            [*(each.name for each, _ in passed), "kernel", "stream"], [f"{prefix}_kernel"]
        )
        self.given = [
            Given(name, f"given{number}", *each)
            for number, (name, each) in enumerate(zip(names, passed, strict=True))
        ]
        #: What formulas can name: the scalars and the dynamic sizes.
        self.symbols = {x.parameter.name: x for x in self.given if x.parameter.shape is None}
        self.by_position = {x.position: x for x in self.given if x.position is not None}

    def name_at(self, position: int) -> str:
        given = self.by_position.get(position)
        return given.name if given else spelling.plain(self.parameters[position].name)

    def shown(self, size: Size) -> str:
        """A formula, with the names that the caller sees."""

        def renamed(part: Size) -> Size:
            if isinstance(part, Symbol):
                return Symbol(self.symbols[part.name].name, part.dtype)
            if isinstance(part, Expr):
                return Expr(part.op, tuple(map(renamed, part.operands)), part.dtype)
            return part

        return " ".join(str(renamed(size)).split())

    def _describe(self, given: Given) -> str:
        parameter, position = given.parameter, given.position
        if position is None:
            return "a size"
        if parameter.shape is None:
            is_bits = parameter.dtype.kind == "float" and given.c_type.startswith("uint")
            kind = f"{'the bits of a ' * is_bits}{parameter.dtype}"
            return "an address" if parameter._is_pointer else kind
        text = f"{parameter.dtype}[{', '.join(map(self.shown, parameter.shape))}]"
        if parameter.strides is not None:
            text += f" with strides [{', '.join(map(self.shown, parameter.strides))}]"
        if isinstance(parameter, ZeroedOutput):
            return f"{text}, zeroed and written"
        if position in self.accesses.written:
            return f"{text}, written"
        return f"{text}, {'read' if position in self.accesses.used else 'unused, so it may be 0'}"

    def header(self, chips: list[str]) -> str:
        names = [self._kernel, self._stream, *(each.name for each in self.given)]
        rows = [f"    const {self.prefix}_kernel *{self._kernel}", f"    CUstream {self._stream}"]
        rows += [f"    {each.c_type} {each.name}" for each in self.given]
        rows = [f"{row}," for row in rows[:-1]] + [f"{rows[-1]});"]
        notes = ["", "", *(f" // {self._describe(each)}" for each in self.given)]
        has_scratch = any(isinstance(each, Scratch) for each in self.parameters)
        pointees = [
            f"// {self.name_at(each.pointer_position)} points to {each.dtype}"
            f"[{', '.join(map(self.shown, each.shape or ()))}].\n"
            for each in self.parameters
            if isinstance(each, Pointee)
        ]
        return _HEADER.format(
            mark=MARK,
            prefix=self.prefix,
            chips=", ".join(chips),
            hide="".join(f'#pragma push_macro("{x}")\n#undef {x}\n' for x in names),
            restore="".join(f'#pragma pop_macro("{x}")\n' for x in names),
            remarks="".join(pointees) + _SCRATCH * has_scratch,
            parameters="\n".join(row + note for row, note in zip(rows, notes, strict=True)),
        )


_SCRATCH = "// It takes scratch memory from the stream's pool, with cuMemAllocAsync.\n"
_HEADER = """\
{mark}
// Compile {prefix}.c with GCC or Clang, and link with -lcuda. It has code for {chips}.

#ifndef TEGULA_EXPORT_{prefix}_H
#define TEGULA_EXPORT_{prefix}_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {prefix}_kernel {prefix}_kernel;

// Loads the code into the current context. If that fails, the result is null.
CUresult {prefix}_load({prefix}_kernel **);

// No launch of the kernel may be running, or be in a graph.
CUresult {prefix}_unload({prefix}_kernel *);

// What went wrong in this thread's latest call of these functions, or the empty string.
const char *{prefix}_error(void);

// A macro of yours may have a parameter's name.
{hide}
// Checks the arguments, and queues the work on the stream. Any thread may call it. A tensor with no
// strides is contiguous and row-major, and sizes and strides count elements.
{remarks}CUresult {prefix}_launch(
{parameters}

{restore}
#ifdef __cplusplus
}}
#endif

#endif
"""
