"""What the asynchronous copies share: they only move bytes, and are waited for in groups."""

from typing import Any

from tegula._ir.buffer import Buffer, Element, Space
from tegula._ir.trace import refuse
from tegula._mlir import ir
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._barriers import explicit_trace
from tegula.language._copy_mapping import CopyMapping
from tegula.language._hints import enum_attribute


def check_moves_bytes(source: Buffer, dest: Buffer, what: str) -> None:
    if source.dtype != dest.dtype:
        raise TypeError(
            f"{what} converts nothing, but '{source.name}' is {source.dtype} and '{dest.name}' is "
            f"{dest.dtype}; use T.copy"
        )


def check_fills_with_zero(source: Buffer, what: str) -> None:
    if source._safe_value:
        raise refuse(f"{what} reads zero outside '{source.name}', not its safe value; use T.copy")


class ByteCopy:
    """Two tiles of one static shape and type, in one of the `routes` from space to space."""

    def __init__(self, src: Any, dst: Any, what: str, *routes: tuple[Space, Space]) -> None:
        if isinstance(src, Element) and isinstance(dst, Element):
            raise TypeError(f"{what} cannot find extents between two points; make one a slice")
        self.mapping = given = CopyMapping(src, dst, what)
        source, dest = given.source.buffer, given.dest.buffer
        if (source._space, dest._space) not in routes:
            ways = " or ".join(f"from {start} to {end}" for start, end in routes)
            raise refuse(
                f"{what} copies {ways} memory, but '{source.name}' is {source._space} and "
                f"'{dest.name}' is {dest._space}; use T.copy"
            )
        check_moves_bytes(source, dest, what)
        check_fills_with_zero(source, what)
        self.source, self.dest = self.mapping.source, self.mapping.dest
        self._shape = [n for n in self.mapping.shape if isinstance(n, int) and n > 0]
        if len(self._shape) < len(self.mapping.shape):
            raise refuse(f"{what} needs a tile of static shape, unlike {given.dest!r}; use T.copy")

    def handles(self) -> tuple[ir.Value, ir.Value]:
        return (
            self.source.handle(self.mapping.from_dims, self._shape),
            self.dest.handle(self.mapping.to_dims, self._shape),
        )


def pending_count(count: Any, what: str) -> int:
    if not isinstance(count, int) or not 0 <= count < 2**31:
        raise ValueError(f"{what} takes a static int, zero or more, below 2**31, not {count!r}")
    return count


def commit(engine: str, what: str) -> None:
    explicit_trace(what).emit(tile.CommitOp, enum_attribute("engine", engine))


def wait_for_groups(engine: str, count: Any, what: str, only_read: bool = False) -> None:
    pending, attribute = pending_count(count, what), enum_attribute("engine", engine)
    explicit_trace(what).emit(tile.GroupWaitOp, attribute, pending, only_read=only_read)
