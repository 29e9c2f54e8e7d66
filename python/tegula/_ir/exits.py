"""Leaves a kernel, a loop or an iteration early, in an IR whose control flow is structured.

An exit only clears a flag. Once the kernel is complete, all that would run after it is moved under
a test. That is the branch around the exit where possible, so that a test on the block's index stays
uniform, and one on the thread's still picks a range of threads:

    if c: A; exit           if c: A
    B                 =>    else: B

Elsewhere it is the flag, which also makes the remaining iterations of a loop empty.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from tegula._ir.buffer import Buffer, Variable
from tegula._ir.dtypes import bool_
from tegula._ir.trace import Scope, Trace, kernel_trace, refuse, value_type
from tegula._mlir import ir
from tegula._mlir.dialects import _scf_ops_gen as scf
from tegula._mlir.dialects import _tile_ops_gen as tile

Kind = Literal["kernel", "loop", "iteration"]


def _statements(block: ir.Block) -> list[Any]:
    ops = [op.operation for op in block.operations]
    return ops[:-1] if ops and ops[-1].name in ("scf.yield", "scf.condition") else ops


def _nested(ops: Iterable[Any]) -> Iterator[Any]:
    for op in ops:
        yield op
        for region in op.regions:
            for block in region:
                yield from _nested(_statements(block))


def _last(block: ir.Block) -> Any:
    return block.operations[len(block.operations) - 1]


def _side(branch: Any, number: int) -> ir.Block:
    """It is made if the branch has none."""
    blocks = branch.regions[number].blocks
    if not len(blocks):
        scf.YieldOp([], loc=branch.location, ip=ir.InsertionPoint(blocks.append()))
    return blocks[0]


def _move_to_end(ops: Iterable[Any], block: ir.Block) -> None:
    end = _last(block)
    for op in ops:
        op.move_before(end)


@dataclasses.dataclass(eq=False)
class Exits:
    """Those that leave one kernel or loop, or the iterations of one loop."""

    kind: Kind
    #: The loop, for those that leave one.
    loop: Any
    #: It is true until the thread takes one of them. It is declared before that loop, or else at
    #: the start of the body that they leave.
    stays: Variable
    #: The stores that clear it.
    stores: set[Any] = dataclasses.field(default_factory=set)
    #: Those, and the ops around them.
    _holders: set[Any] = dataclasses.field(default_factory=set)

    def resolve(self) -> None:
        block = self.stays.buffer._value.owner.operation.block
        owner = self.loop if self.kind == "loop" else block.owner.operation
        for op in self.stores:
            while op != owner:
                self._holders.add(op)
                op = op.parent
        if self.kind == "kernel":
            self._keep_barriers(_statements(block))
        if self.kind == "loop":
            self._end_loop(owner)
        else:
            self._skip_rest(block)

    def _keep_barriers(self, statements: list[Any]) -> None:
        first = next(n for n, op in enumerate(statements) if op in self._holders)
        for op in _nested(statements[first:]):
            # A thread that has returned goes on taking these, so that the others cannot deadlock.
            if op.name == "tile.barrier":
                op.attributes["tile.after_return"] = ir.UnitAttr.get()
            # These are initialised when the kernel starts.
            elif op.name == "tile.barriers":
                op.move_before(statements[first])

    def _always_leaves(self, region: ir.Region) -> bool:
        return any(
            op in self.stores or (op.name == "scf.if" and all(map(self._always_leaves, op.regions)))
            for block in region
            for op in _statements(block)
            if op in self._holders
        )

    def _test_before(self, op: Any, results: list[ir.Type]) -> Any:
        with ir.InsertionPoint(op), op.location:
            stays = tile.LoadOp(self.stays.buffer._value, []).result
            return scf.IfOp(results, stays).operation

    def _guard(self, ops: list[Any]) -> ir.Block:
        body = _side(self._test_before(ops[0], []), 0)
        _move_to_end(ops, body)
        return body

    def _skip_rest(self, block: ir.Block) -> None:
        statements = _statements(block)
        position = next((n for n, op in enumerate(statements) if op in self._holders), None)
        if position is None:
            return
        op, rest = statements[position], statements[position + 1 :]
        if op.name == "scf.if":
            leaves = list(map(self._always_leaves, op.regions))
            if rest and sum(leaves) == 1:
                _move_to_end(rest, _side(op, leaves.index(False)))
                rest = []
            for region in op.regions:
                for side in region:
                    self._skip_rest(side)
        elif op not in self.stores:
            self._end_loop(op)
        if rest:
            self._skip_rest(self._guard(rest))

    def _end_loop(self, loop: Any) -> None:
        if loop.name == "scf.for":
            self._skip_rest(self._guard(_statements(loop.regions[0].blocks[0])))
            return
        test, body = (region.blocks[0] for region in loop.regions)
        statements, end = _statements(test), _last(test)
        # Computing the condition may have effects, so it is skipped too.
        branch = self._test_before(end, [value_type(bool_)])
        for region, value in zip(
            branch.regions, (end.operands[0], branch.operands[0]), strict=True
        ):
            scf.YieldOp([value], loc=end.location, ip=ir.InsertionPoint(region.blocks.append()))
        _move_to_end(statements, branch.regions[0].blocks[0])
        end.operands[0] = branch.result
        self._skip_rest(body)


def _new_flag(trace: Trace, kind: Kind, depth: int) -> Variable:
    """At the start of the scope at that depth or, to leave a loop, before that loop."""
    block = trace.scopes[depth].block
    place = ir.InsertionPoint.at_block_begin(block)
    if kind == "loop":
        depth, place = depth - 1, ir.InsertionPoint(block.owner)
    with trace.emitting_at(depth, place):
        flag = Variable(Buffer._allocate((), bool_, "local"))
        flag.store(True)
    return flag


def _is_condition(scope: Scope) -> bool:
    owner = scope.block.owner.operation
    is_while = owner.name == "scf.while" and owner.regions[0].blocks[0] == scope.block
    return is_while or owner.name == "builtin.module"


def leave(kind: Kind, what: str) -> None:
    """Makes the threads that come here skip the rest of the kernel, or of the innermost loop."""
    trace = kernel_trace(what)
    targets = ("kernel",) if kind == "kernel" else ("kernel", "loop", "parallel")
    depth = max(n for n, scope in enumerate(trace.scopes) if scope.kind in targets)
    left = trace.scopes[depth:]
    if kind != "kernel" and left[0].kind == "kernel":
        raise refuse(f"{what} must stand in a run-time loop; leave a Python loop with `break`")
    if kind != "iteration" and any(scope.kind == "parallel" for scope in left):
        raise refuse(
            f"{what} cannot leave T.Parallel, whose iterations have no order; put the rest of its "
            "body under an `if`, or use `continue`"
        )
    if any(map(_is_condition, left)):
        raise refuse(f"{what} cannot stand in the condition of a `while`; move it into the body")
    key = kind, left[0]
    if key not in trace.exits:
        loop = left[0].block.owner.operation if kind == "loop" else None
        trace.exits[key] = Exits(kind, loop, _new_flag(trace, kind, depth))
    trace.exits[key].stays.store(False)
    trace.exits[key].stores.add(_last(trace.scope.block).operation)
    trace.scope.has_returned |= kind == "kernel"
    for scope in left:
        scope.is_cut_short |= kind != "kernel"


def resolve(trace: Trace) -> None:
    """At the end of a kernel."""
    for exits in trace.exits.values():
        exits.resolve()
    trace.exits.clear()
