"""Whether the lanes of a warp certainly reach the present point of a trace together.

A warp's operations are compiled for all of its lanes. A mask of fewer lanes is therefore honoured
only where no lane can be elsewhere, or where a test on the thread alone shows which lanes are.
"""

from collections.abc import Iterator
from typing import Any, Literal

from tegula._ir.trace import Trace
from tegula._mlir import ir

#: What a value can depend on: the thread's number, what the whole block shares, or anything else.
Source = Literal["thread", "block", "private"]


def _sources(values: list[ir.Value]) -> set[Source]:
    found: set[Source] = set()
    seen: set[ir.Value] = set()
    while values:
        if (value := values.pop()) in seen:
            continue
        seen.add(value)
        # The bounds of an open loop are looked at by themselves, so its index counts as shared.
        if isinstance(value.owner, ir.Block):
            found.add("block")
            continue
        op = value.owner.operation
        if op.name == "tile.thread_id":
            found.add("thread")
        elif op.name == "tile.load" and str(op.operands[0].type).startswith("memref"):
            found.add("private" if "#tile.local" in str(op.operands[0].type) else "block")
            values += list(op.operands)[1:]
        elif op.name in ("memref.dim", "tile.cluster_rank"):
            found.add("block")
        elif op.name.startswith(("arith.", "math.")) or op.name in ("tile.mod", "tile.warp_size"):
            values += op.operands
        else:
            found.add("private")
    return found


def come_from_thread_index(values: list[ir.Value]) -> bool:
    """Whether any is computed from the thread's number, without passing through a variable."""
    return "thread" in _sources(values)


def _is_followed(op: Any, may_choose_threads: bool) -> bool:
    """Whether the compiler knows which threads enter the regions of an op."""
    if op.name not in ("scf.if", "scf.for"):
        return op.name != "scf.while"
    sources = _sources(list(op.operands))
    is_choice = may_choose_threads and op.name == "scf.if" and sources == {"thread"}
    return is_choice or sources <= {"block"}


def _around(op: Any) -> Iterator[Any]:
    while (op := op.parent).name != "tile.kernel":
        yield op


def may_have_lost_threads(trace: Trace) -> bool:
    """Whether data may have made only some of the threads leave the kernel."""
    stores = (x for exits in trace.exits.values() if exits.kind == "kernel" for x in exits.stores)
    return not all(_is_followed(op, True) for store in stores for op in _around(store))


def is_convergent(trace: Trace) -> bool:
    stores = (x for exits in trace.exits.values() for x in exits.stores)
    are_exits_shared = all(_is_followed(op, False) for store in stores for op in _around(store))
    return are_exits_shared and all(
        _is_followed(x.block.owner.operation, True) for x in trace.scopes
    )
