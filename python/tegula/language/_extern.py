"""CUDA C++ in a kernel.

A call becomes a `tile.call_extern`, with C++ statements that take its operands from words, make the
call, and give words back. `_compiler/backends/cuda/cpp.py` compiles those, and defines `tegula::`.
"""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from tegula._ir import dtypes
from tegula._ir.buffer import Buffer, Region, Size, as_int32
from tegula._ir.dtypes import int32, uint32
from tegula._ir.expr import Emitted, Expr, as_expr, convert, lanes_of
from tegula._ir.parameters import pointer as pointer_type
from tegula._ir.trace import current_trace, kernel_trace, refuse, user_line, value_type
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._math import reinterpret
from tegula.language._memory import view
from tegula.language._private_words import WORD, known_multiple, offset_of, total_bits, word_number
from tegula.language._threads import get_thread_bindings

_CPP_TYPES = {
    "bool": "bool",
    "float16": "half_t",
    "bfloat16": "bfloat16_t",
    "float32": "float",
    "float64": "double",
    "float8_e4m3fn": "fp8_e4_t",
    "float8_e5m2": "fp8_e5_t",
    "float8_e8m0fnu": "fp8_e8_t",
    "float16x2": "__half2",
    "bfloat16x2": "__nv_bfloat162",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{
        f"{name}32x{lanes}": f"{name}{lanes}" for name in ("float", "int", "uint") for lanes in "24"
    },
}
#: A private array passes through this many registers at most, each way.
_MOST_WORDS = 1024
_NO_RESULT = ("handle", "void", "")


def _quoted(text: str) -> str:
    """As a string literal of C++."""
    data = text.encode(errors="surrogateescape")
    return (
        '"'
        + "".join(chr(x) if re.match(r"[\w .,:/-]", chr(x), re.A) else f"\\{x:03o}" for x in data)
        + '"'
    )


def _cpp_type(kind: dtypes.dtype) -> str:
    if kind not in _CPP_TYPES:
        raise TypeError(f"C++ has no type for {kind}; pass its bits, by T.reinterpret or T.view")
    return _CPP_TYPES[kind]


def import_source(source: str | None = None) -> None:
    """Adds CUDA C++ whose device functions `T.call_extern` can call."""
    if source is None:
        return
    if not isinstance(source, str):
        raise TypeError(f"C++ is given as a string, not as {source!r}")
    line = user_line()
    origin = _quoted(f"the C++ imported at {os.path.basename(line.file)}:{line.line}")
    current_trace("T.import_source").cpp_sources.setdefault(source, f"#line 1 {origin}\n{source}\n")


def _words_of(value: Expr) -> list[Expr]:
    width = value.dtype._width
    if value.dtype.kind == "bool":
        return [convert(value, uint32)]
    if width < WORD:
        return [convert(reinterpret(value, f"uint{width}"), uint32)]
    return list(lanes_of(reinterpret(value, uint32._times(width // WORD))))


def _from_words(words: Sequence[Expr], kind: dtypes.dtype) -> Expr:
    if kind.kind == "bool":
        return words[0] != 0
    if kind._width < WORD:
        return reinterpret(convert(words[0], dtypes.dtype(f"uint{kind._width}")), kind)
    return reinterpret(uint32._times(len(words))(*words), kind)


@dataclasses.dataclass
class _Call:
    """The operands of a call, and the statements before and after it."""

    inputs: list[Expr] = dataclasses.field(default_factory=list)
    pointers: list[Region] = dataclasses.field(default_factory=list)
    #: For each run of results: its type, and what takes its value.
    outputs: list[tuple[dtypes.dtype, Callable[[Expr], None]]] = dataclasses.field(
        default_factory=list
    )
    before: list[str] = dataclasses.field(default_factory=list)
    after: list[str] = dataclasses.field(default_factory=list)
    result_count: int = 0

    def send(self, value: Expr, place: str) -> None:
        """`place` is the C++ address that gets the value."""
        self.before.append(f"tegula::get<{len(self.inputs)}, {value.dtype.bytes}>({place});")
        self.inputs += _words_of(value)

    def receive(self, kind: dtypes.dtype, place: str, take: Callable[[Expr], None]) -> None:
        self.after.append(f"tegula::put<{self.result_count}, {kind.bytes}>({place});")
        self.outputs.append((kind, take))
        self.result_count += -(-kind._width // WORD)

    def declare(self, kind: dtypes.dtype, count: int) -> str:
        name = f"tegula_{len(self.before)}"
        self.before.append(f"alignas(16) {_cpp_type(kind)} {name}[{count}];")
        return name

    def scalar(self, value: Any) -> str:
        """It is constant, so C++ refuses to bind it to a reference that could change it."""
        if isinstance(value, str):
            return _quoted(value)
        value = as_expr(value).snapshot()
        kind = _cpp_type(value.dtype)
        if value.op == "constant" and value.dtype.kind != "float" and value.dtype.lanes == 1:
            return f"{kind}({int(value.operands[0]) % 2**64}ull)"
        name = self.declare(value.dtype, 1)
        self.send(value, name)
        return f"static_cast<const {kind} &>({name}[0])"

    def lend(self, source: Buffer, indices: Sequence[Size], place: str) -> None:
        """C++ gets a copy of the element, and what it leaves there is stored back."""
        self.send(source._element(indices), place)
        self.receive(source.dtype, place, lambda value: source._store(indices, value))

    def private_array(self, array: Buffer, first: Size) -> str:
        """A copy of all of it, rotated so that it starts with element `first`."""
        width, count = array.dtype._width, math.prod(array._static_shape)
        name = self.declare(array.dtype, count)
        if total_bits(array) % WORD == 0 and known_multiple(first) * width % WORD == 0:
            units = view(array, (total_bits(array) // WORD,), uint32)
            first = word_number(array, first)
        else:
            units = view(array, (count,))
        (length,) = units._static_shape
        if length > _MOST_WORDS:
            raise refuse(
                f"C++ gets a private array through registers, at most {_MOST_WORDS}, and "
                f"'{array.name}' needs {length}; copy the part that it uses to a smaller one"
            )
        for n in range(length):
            self.lend(units, [(first + n) % length], f"(char *){name} + {n * units.dtype.bytes}")
        return name

    def memory(self, start: Region) -> str:
        space, name = start.buffer._space.title(), f"tegula_{len(self.before)}"
        self.before.append(
            f"auto *{name} = tegula::pointer<{len(self.pointers)}, {_cpp_type(start.dtype)}>();"
            f"__builtin_assume(__is{space}({name}));"
        )
        self.pointers.append(start)
        return name

    def arguments(self, given: Sequence[Any]) -> list[str]:
        given = [Region.of(x, "") if isinstance(x, Buffer) else x for x in given]
        starts = [x for x in given if isinstance(x, Region)]
        arrays: dict[Buffer, str] = {}

        def pointer(start: Region) -> str:
            buffer = start.buffer
            if buffer._space in ("global", "shared"):
                return self.memory(start)
            if buffer._space != "local":
                return self._fragment_element(start)
            offset = offset_of(start)
            is_alone = sum(each.buffer._root is buffer._root for each in starts) == 1
            # An index that only the kernel knows would send C++'s copy to local memory.
            if is_alone and not isinstance(offset, int):
                return self.private_array(buffer, offset)
            if buffer._root not in arrays:
                arrays[buffer._root] = self.private_array(buffer, 0)
            return f"({_cpp_type(buffer.dtype)} *){arrays[buffer._root]} + {self.scalar(offset)}"

        return [pointer(x) if isinstance(x, Region) else self.scalar(x) for x in given]

    def _fragment_element(self, start: Region) -> str:
        if start.buffer._space != "fragment" or start.long_dims():
            raise refuse(
                f"C++ can point at one element of a fragment, but not at {start!r}; copy it to "
                "shared memory or to a T.alloc_local"
            )
        name = self.declare(start.dtype, 1)
        self.lend(start.buffer, start.origin, name)
        return name

    def emit(self, callee: str, statement: str) -> None:
        trace = kernel_trace("T.call_extern")
        # C++ sees the author's threads and grid, which are not always those of the launch.
        geometry = [*get_thread_bindings(), *trace.threads, *trace.block_indices]
        geometry += (*trace.grid, 1, 1)[:3]
        inputs = [x.value() for x in (*self.inputs, *(as_int32(n, "an extent") for n in geometry))]
        written = {x.buffer: x.buffer._handle() for x in self.pointers if x.is_writable}
        read = {x.buffer: x.buffer._handle() for x in self.pointers if x.buffer not in written}
        op = trace.emit(
            tile.CallExternOp,
            [value_type(int32)] * self.result_count,
            callee,
            inputs,
            [start.pointer() for start in self.pointers],
            list(read.values()),
            list(written.values()),
            source="\n".join([*self.before, statement, *self.after]),
        )
        trace.calls_cpp = True
        trace.memory_version += 1
        words = iter([Emitted(result, uint32) for result in op.results])
        for kind, take in self.outputs:
            take(_from_words([next(words) for _ in range(0, kind._width, WORD)], kind))


def call_extern(*args: Any, dtype: Any = None, span: Any = None) -> Any:
    """`T.call_extern(dtype, name, *args)` calls a device function of CUDA C++ in each thread.

    The dtype may be given by keyword instead, and is "handle" or "void" if there is no result.
    """
    kernel_trace("T.call_extern")
    if dtype is None:
        dtype, *args = args or (None,)  # type: ignore[assignment]
    if not args or not isinstance(args[0], str) or not re.fullmatch(r"[\w:<>, *&()-]+", args[0]):
        raise TypeError("T.call_extern takes a dtype, a function's name, and then its arguments")
    name, call = args[0], _Call()
    results: list[Expr] = []
    # A label of TileLang's pointer type can only mean that there is no result.
    kind = None if str(dtype) in _NO_RESULT or dtype is pointer_type else dtypes.dtype(dtype)
    if kind is not None:
        result = call.declare(kind, 1)
        call.receive(kind, result, results.append)
    statement = f"{name}({', '.join(call.arguments(args[1:]))})"
    if kind is not None:
        statement = f"tegula::keep<tegula_needs_result>({result}[0], [&] {{ return {statement}; }})"
    line = user_line()
    call.emit(name, f"#line {line.line} {_quoted(os.path.basename(line.file))}\n{statement};")
    return results[0] if results else None


call_pure_extern = call_extern
"""`T.call_extern`. The assembler finds for itself which calls have no effects."""
