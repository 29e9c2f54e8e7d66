"""Plays the start of a kernel's program, to find what overlaps.

The order, the slots and the waits are the IR's. The durations are made up.
"""

import dataclasses
import operator
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from tegula._errors import SourceLine
from tegula._ir.core import operations_in, source_line
from tegula._mlir import ir

_ISSUE, _LOAD, _GEMM, _WORK, _BARRIER = 1, 5, 5, 2, 0.5
#: A loop of unknown length may have no wait that would end the play.
_MOST_TURNS = 64
_CHANNEL_OPS = {"tile.produce", "tile.wait", "tile.release", "tile.roles"}
_OWN_WAITS = {"tile.await", "tile.named_barrier"}
#: These take no time that is worth showing.
_UNSEEN = {"alloc", "channel", "view", "from_address", "slice", "load", "mod", "skip", "fence"}
_UNSEEN |= {"thread_id", "cluster_rank", "registers", "num_blocks", "drain", "commit", "group_wait"}
_UNSEEN |= {"slot_view", "no_slot"}
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.floordivsi": lambda a, b: a // (b or 1),
    "arith.ceildivsi": lambda a, b: -(-a // (b or 1)),
    "arith.select": lambda condition, a, b: a if condition else b,
    "tile.mod": lambda a, b: a % (b or 1),
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast"), int),
}
#: In the order of `arith.cmpi`'s predicates.
_COMPARISONS = [operator.eq, operator.ne, *[operator.lt, operator.le, operator.gt, operator.ge] * 2]


class Event(NamedTuple):
    #: "issue", "load", "full", "use", "gemm", "work", "barrier", "turn" or "wait".
    kind: str
    start: float
    end: float
    line: SourceLine | None
    #: Which of its channel's loads it concerns, from 0.
    number: int | None = None


@dataclasses.dataclass(eq=False)
class Role:
    first: int
    stop: int
    clock: float = 0
    events: list[Event] = dataclasses.field(default_factory=list)
    #: The gemms that it left in flight, of which `retired` have been waited for.
    gemms: list[Event] = dataclasses.field(default_factory=list)
    retired: int = 0
    #: The load that it took last.
    number: int | None = None
    #: None stands for a value that only a run would show.
    values: dict[Any, int | None] = dataclasses.field(default_factory=dict)

    def spend(self, kind: str, time: float, line: SourceLine | None, number: int | None) -> None:
        self.events.append(Event(kind, self.clock, self.clock + time, line, number))
        self.clock += time

    def idle_until(self, time: float, line: SourceLine | None) -> None:
        if time > self.clock:
            self.spend("wait", time - self.clock, line, None)


@dataclasses.dataclass
class Channel:
    engine: str
    depth: int
    buffers: list[str]
    is_released: bool
    is_tile_queue: bool
    loads: list[Event] = dataclasses.field(default_factory=list)
    #: When each load was taken, and when its slot was handed back.
    taken: list[float] = dataclasses.field(default_factory=list)
    released: list[float] = dataclasses.field(default_factory=list)


class _Enough(Exception):
    """A role has done the iterations that were asked for."""


def _names_in(op: Any) -> set[str]:
    return {each.operation.name for each in operations_in(op)}


def _is_work(op: Any) -> bool:
    names = (name.partition(".") for name in {op.name, *_names_in(op)})
    return any(dialect == "tile" and name not in _UNSEEN for dialect, _, name in names)


def _is_own_wait(op: Any) -> bool:
    """A wait for stores holds no load up."""
    if op.name == "tile.group_wait":
        return "tma" not in str(op.attributes["engine"])
    return op.name in _OWN_WAITS


def _channel(op: Any) -> Channel:
    users = [use.owner.operation for use in op.results[0].uses]
    return Channel(
        str(op.attributes["engine"]).partition("<")[2].rstrip(">"),
        op.attributes["depth"].value,
        sorted(user.attributes["name"].value for user in users if user.name == "tile.alloc"),
        any(user.name == "tile.release" for user in users),
        any("tile.atomic" in _names_in(user) for user in users),
    )


class Schedule:
    """What a block does until a channel has given `iterations` loads.

    Its index is unknown. A loop of unknown length goes on, and an unknown condition holds. But the
    tile queue and stream-K act between tiles, so with those a tile ends after half of the loads.
    """

    def __init__(self, kernel: Any, iterations: int) -> None:
        if any(_is_own_wait(op.operation) for op in operations_in(kernel)):
            raise ValueError(
                "this kernel waits on barriers or copies of its own, and a timeline shows only "
                "the pipelines that the compiler makes; check it with kernel.simulate"
            )
        self._iterations = iterations
        marks = kernel.operation.parent.attributes.get("arg_attrs", ())
        self._shares_work = any("tile.workspace" in each for each in marks)
        self.channels: dict[Any, Channel] = {}
        #: Where the play was cut short, if it was.
        self.horizon: float | None = None
        block = Role(0, kernel.attributes["threads"].value)
        self.roles = [block]
        for op in kernel.operation.parent.regions[0].blocks[0].operations:
            self._evaluate(op.operation, block)
        try:
            # A step is a wait for another role, and the block as a whole has no other.
            next(self._block(kernel.regions[0].blocks[0], block), None)
        except _Enough:
            self.horizon = self.horizon or block.clock

    def _evaluate(self, op: Any, role: Role) -> None:
        operands = [role.values.get(operand) for operand in op.operands]
        value = None
        if op.name == "arith.constant" and isinstance(
            op.attributes["value"], ir.IntegerAttr | ir.BoolAttr
        ):
            value = int(op.attributes["value"].value)
        elif op.name == "arith.cmpi" and None not in operands:
            value = int(_COMPARISONS[op.attributes["predicate"].value](*operands))
        elif op.name in _ARITHMETIC and None not in operands:
            value = _ARITHMETIC[op.name](*operands)
        elif op.name == "arith.andi" and 0 in operands:
            value = 0
        role.values.update(dict.fromkeys(op.results, value))

    def _block(self, block: Any, role: Role) -> Generator[None, None, list[int | None]]:
        """Gives what the block yields."""
        operands = []
        for view in block.operations:
            op = view.operation
            self._evaluate(op, role)
            yield from self._play(op, role, source_line(op.location))
            operands = op.operands
        return [role.values.get(operand) for operand in operands]

    def _play(self, op: Any, role: Role, line: SourceLine | None) -> Iterator[None]:
        inner = _names_in(op)
        if op.name == "tile.channel":
            self.channels.setdefault(op.results[0], _channel(op))
        elif op.name == "tile.roles":
            yield from self._roles(op, role)
        elif op.name in _CHANNEL_OPS:
            yield from self._use_channel(op, self.channels[op.operands[0]], role, line)
        elif op.name == "scf.if":
            yield from self._branch(op, role)
        elif op.name == "scf.for" and inner & _CHANNEL_OPS:
            yield from self._for(op, role)
            role.number = None
        elif op.name == "scf.while" and inner & _CHANNEL_OPS:
            yield from self._while(op, role)
            role.number = None
        elif op.name == "tile.gemm" and "is_async" in op.attributes:
            role.spend("issue", _ISSUE, line, role.number)
            start = max([role.clock, *(gemm.end for gemm in role.gemms[-1:])])
            role.gemms.append(Event("gemm", start, start + _GEMM, line, role.number))
        elif op.name == "tile.gemm_wait":
            role.retired = max(role.retired, len(role.gemms) - op.attributes["pending"].value)
            if role.retired:
                role.idle_until(role.gemms[role.retired - 1].end, line)
        elif op.name == "tile.turn":
            if "take" in str(op.attributes["step"]):
                role.spend("turn", _ISSUE, line, None)
        elif op.name == "tile.barrier":
            role.spend("barrier", _BARRIER, line, None)
        elif "tile.gemm" in {op.name, *inner}:
            role.spend("gemm", _GEMM, line, role.number)
        elif _is_work(op):
            last = role.events[-1] if role.events else None
            if not last or (last.kind, last.line) != ("work", line):
                role.spend("work", _WORK, line, role.number)

    def _use_channel(
        self, op: Any, channel: Channel, role: Role, line: SourceLine | None
    ) -> Iterator[None]:
        if op.name == "tile.release":
            channel.released.append(role.clock)
        elif op.name == "tile.wait":
            number = len(channel.taken)
            if number == self._iterations:
                raise _Enough
            while len(channel.loads) <= number:
                yield
            role.idle_until(channel.loads[number].end, line)
            channel.taken.append(role.clock)
            role.number = number
        else:
            number = len(channel.loads)
            if channel.is_released and (previous := number - channel.depth) >= 0:
                while len(channel.released) <= previous:
                    yield
                role.idle_until(channel.released[previous], line)
            # The threads that make a plain load are busy until it has landed.
            is_plain = channel.engine == "threads"
            start = role.clock
            copies = [x for x in op.regions[0].blocks[0].operations if _is_work(x.operation)]
            for each in dict.fromkeys(source_line(copy.location) for copy in copies):
                role.spend("issue", _WORK if is_plain else _ISSUE, each, number)
            end = role.clock if is_plain else role.clock + _LOAD
            channel.loads.append(Event("load", start, end, line, number))

    def _branch(self, op: Any, role: Role) -> Iterator[None]:
        condition = role.values.get(op.operands[0])
        for block in op.regions[int(condition == 0)].blocks:
            results = yield from self._block(block, role)
            if condition is not None:
                role.values.update(zip(op.results, results, strict=True))

    def _for(self, op: Any, role: Role) -> Iterator[None]:
        # The tests for a loop's first iteration compare with its start, so that needs a value.
        if role.values.get(op.operands[0]) is None:
            role.values[op.operands[0]] = 0
        start, stop, step, *carried = [role.values.get(operand) for operand in op.operands]
        body, index = op.regions[0].blocks[0], start or 0
        for turn in range(_MOST_TURNS + self._iterations):
            ends_tile = stop is None and turn > 0 and self._shares_work and self._ends_tile(op)
            if ends_tile or (stop is not None and index >= stop):
                role.values.update(zip(op.results, carried, strict=True))
                return
            role.values.update(zip(body.arguments, [index, *carried], strict=True))
            carried = yield from self._block(body, role)
            index += step or 1
        raise _Enough

    def _ends_tile(self, loop: Any) -> bool:
        """Counts loads rather than iterations, as one role may have its first iteration peeled."""
        uses = [each.operation for each in loop.regions[0].blocks[0].operations]
        if any(op.name == "scf.for" and _names_in(op) & _CHANNEL_OPS for op in uses):
            return False
        made = [self.channels[op.operands[0]].loads for op in uses if op.name == "tile.produce"]
        taken = [self.channels[op.operands[0]].taken for op in uses if op.name == "tile.wait"]
        count = max([*map(len, made), *map(len, taken)], default=1)
        return count % max(2, self._iterations // 2) == 0

    def _while(self, op: Any, role: Role) -> Iterator[None]:
        test, body = (region.blocks[0] for region in op.regions)
        carried = [role.values.get(operand) for operand in op.operands]
        for _ in range(_MOST_TURNS + self._iterations):
            role.values.update(zip(test.arguments, carried, strict=True))
            condition, *carried = yield from self._block(test, role)
            if condition == 0:
                role.values.update(zip(op.results, carried, strict=True))
                return
            role.values.update(zip(body.arguments, carried, strict=True))
            carried = yield from self._block(body, role)
        raise _Enough

    def _role_for(self, first: int, stop: int, parent: Role) -> Role:
        role = next((x for x in self.roles if (x.first, x.stop) == (first, stop)), None)
        if role is None:
            self.roles.append(role := Role(first, stop))
        role.clock, role.values = max(role.clock, parent.clock), dict(parent.values)
        return role

    def _progress(self) -> int:
        return sum(len(x.loads) + len(x.taken) + len(x.released) for x in self.channels.values())

    def _roles(self, op: Any, parent: Role) -> Iterator[None]:
        ranges = zip(op.attributes["begins"], op.attributes["ends"], strict=True)
        roles = [self._role_for(first, stop, parent) for first, stop in ranges]
        running = {
            role: self._block(region.blocks[0], role)
            for role, region in zip(roles, op.regions, strict=True)
        }
        while running:
            before = self._progress(), len(running)
            for role, program in list(running.items()):
                try:
                    next(program)
                except StopIteration:
                    del running[role]
                except _Enough:
                    del running[role]
                    self.horizon = min(self.horizon or role.clock, role.clock)
            if before == (self._progress(), len(running)):
                if self.horizon is not None:
                    break
                yield
        parent.clock = max(role.clock for role in roles)
        if self.horizon is not None:
            raise _Enough

    @property
    def end(self) -> float:
        return self.horizon or max(role.clock for role in self.roles)

    def slots_of(self, channel: Channel) -> list[list[Event]]:
        """What each slot holds: a load on its way, one that has landed, and one in use."""
        slots: list[list[Event]] = [[] for _ in range(channel.depth)]
        refills = [load.start for load in channel.loads[channel.depth :]]
        for number, load in enumerate(channel.loads):
            taken, freed = (
                times[number] if number < len(times) else self.end
                for times in (channel.taken, channel.released if channel.is_released else refills)
            )
            slots[number % channel.depth] += [
                load,
                load._replace(kind="full", start=load.end, end=taken),
                load._replace(kind="use", start=taken, end=freed),
            ]
        return slots
