"""Writes valid random programs: statements of every kind, under random control flow."""

import contextlib
import itertools
import math
import re

from fuzz.hazards import Hazards
from fuzz.memory import row_major
from fuzz.oracle import evaluate
from fuzz.values import UndefinedError

#: Leaves a chip room for the tiles that the compiler adds. These have only 64 or 99 KiB in all.
_TILE_BYTES = 80 * 1024
_TILE_BYTES_ON = {**dict.fromkeys(("sm_75", "gfx90a", "gfx942"), 28 * 1024), "sm_120": 40 * 1024}
_TILE_BYTES_ON |= {"webgpu": 12 * 1024}
#: A range of threads may need a barrier of its own.
_BEYOND_WEBGPU = re.compile(r"float64|int64|T\.shfl|T\.warp_reduce|T\.ws\b|if .*\btx\b.*:\n")
_SWITCHES = ("tl.disable_tma_lower", "tl.disable_warp_specialized", "tl.disable_wgmma")
_SWITCHES += ("tegula.disable_persistence", "tegula.disable_async_stores")
_SWITCHES += ("tegula.disable_extra_stages",)
#: The stages of every pipelined loop, and whether TMA and warp specialization are off.
SETTINGS = list(itertools.product((1, 2, 4), (False, True), (False, True)))
#: The percentage of programs that may use each feature.
FEATURES = {
    "collisions": 30,
    "overlap": 20,
    "grid dimensions": 25,
    "long grid": 4,
    "large sizes": 8,
    "narrow integers": 18,
    "indices from data": 22,
    "unwritten tiles": 20,
    "real floats": 30,
}


class _Program(Hazards):
    def __init__(self, random, features):
        super().__init__(random, features)
        self.blocks = self.pick(1, 2, 3, 4, 5) if self.is_streaming else self.pick(1, 2, 2, 3)
        self.uses("real floats")
        self.headers = self.launch()
        # The CPU would start every thread of every block of a long grid.
        self.names_threads = not (self.is_streaming or "long grid" in features) and self.chance(35)
        self.remaining, self.depth, self.splits = (
            self.between(1, 4 if self.is_streaming else 8),
            0,
            0,
        )

    def launch(self):
        """The lines that start the kernel. Under any grid, `bx` is a block's own small number."""
        grid, names, guards = [self.blocks], ["bx"], []
        if self.uses("long grid"):
            # A few blocks do the work, the last of them beyond 65,535.
            period = 2**16 // self.blocks + self.pick(1, 2, 4001)
            grid = [1] * self.pick(1, 2) + [self.blocks * period]
            names = [*["b0", "b1"][: len(grid) - 1], "far"]
            guards = [f"if far % {period} == {period - 1}"]
            self.prologue.append(f"bx = far // {period}")
        elif self.uses("grid dimensions"):
            grid = list(
                self.pick((2, 2), (1, 2), (2, 1), (3, 2), (1, 3), (2, 1, 2), (1, 2, 2), (1, 1, 3))
            )
            names = self.block_indices = ["b0", "b1", "b2"][: len(grid)]
            self.blocks = math.prod(grid)
            terms = map("{} * {}".format, names, row_major(grid))
            self.prologue.append(f"bx = {' + '.join(terms)}")
            if self.chance(30):
                self.prologue.append(
                    f"T.use_swizzle({self.pick(2, 3)}, '{self.pick('row', 'column')}')"
                )
        # Only a grid that may be large makes blocks work in pairs.
        if self.chance(60 if self.is_streaming else 20):
            dim = self.between(0, len(grid) - 1)
            grid[dim] = self.scalar(self.pick(*[grid[dim]] * 19, 0))
        targets = f"({', '.join(names)})" if len(names) > 1 else "bx"
        return [
            f"with T.Kernel({', '.join(map(str, grid))}, threads={self.threads}) as {targets}",
            *guards,
        ]

    def statement(self):
        choices = [self.elementwise] * 5 + [self.gemm, self.reduce, self.copy] * 3
        choices += [self.load, self.atomic, self.reshape] * 2
        choices += [self.store, self.scan, self.fill, self.transpose, self.load_part]
        choices += [self.reducer, self.round_trip, self.element_store]
        if self.names_threads:
            choices += [self.thread_store, self.thread_output] * 3
        if len(self.team) == self.threads:
            choices += [self.assignment] * (3 if self.loop_indices else 1)
        if self.depth < 3:
            choices += [self.loop] * 5 + [self.branch] * 3
            choices += [self.product_loop] * (12 if self.is_tidy else 3)
            if self.names_threads and self.splits < 3:
                choices += [self.roles] * 6
        if self.is_streaming and self.depth < 2 and self.chance(40 if self.depth else 75):
            choices = [self.product_loop, self.product_loop, self.loop]
        if (hazards := self.hazards()) and self.chance(25):
            choices = list(hazards.values())
        self.remaining -= 1
        self.pick(*choices)()

    def statements(self, most):
        for _ in range(self.between(1, most) - 1):
            if self.remaining > 0 and self.tile_bytes < _TILE_BYTES // 2:
                self.statement()
        self.statement()

    def publish(self, tiles):
        """Stores whatever would otherwise have no effect on the result."""
        for tile in reversed(tiles):
            if tile.root in self.unread:
                self.store(tile)

    @contextlib.contextmanager
    def body(self, header, always_runs=False):
        outer, keeps_tiles = list(self.live), always_runs and self.chance(40)
        scope = self.scope() if not keeps_tiles and self.chance(35) else contextlib.nullcontext()
        self.depth += 1
        with self.nested(header), scope:
            yield
            if not keeps_tiles:
                roots = {tile.root for tile in outer}
                self.publish([tile for tile in self.live if tile.root not in roots])
                self.live = outer
        self.depth -= 1

    def assignment(self):
        if not self.variables or self.chance(30):
            self.variables.append(self.name("v"))
            self.prologue.append(f"{self.variables[-1]} = {self.pick('0', '1', 'bx')}")
        name, step = self.pick(*self.variables), self.uniform()
        if self.live and self.chance(30):
            tile = self.recent(self.live)
            step = f'T.cast({tile.at(n // 2 for n in tile.shape)}, "int32")'
        self.emit(f"{name} = ({name} + {step} + 1) % 3")

    @contextlib.contextmanager
    def repeated(self):
        index, count = self.name("k"), self.pick(3, 2, 1, 4, 5, 0) if self.depth < 2 else 2
        stop = count
        if self.chance(45):
            stop = f"{self.uniform()} + 1" if self.chance(40) else self.scalar(count)
        forms = ["pipelined"] * (20 if self.is_streaming else 7)
        form = self.pick(*forms, "serial", "stepped", "backwards", "unrolled", "while")
        header = {
            "pipelined": f"T.Pipelined({self.pick('', '', '', '1, 1 + ')}{stop}, "
            f"num_stages={self.pick(2, 2, 3, 3, 4, 1, 0, 5)})",
            "backwards": f"range({stop} - 1, -1, -1)",
            "stepped": f"range(0, 4 * ({stop}), 4)",
            "unrolled": f"T.unroll({stop})",
        }.get(form, f"range({stop})")
        header = f"for {index} in {header}"
        if form == "while" and len(self.team) == self.threads:
            self.emit(f"{index} = 0")
            header = f"while {index} < {self.scalar(count)}"
        jumps = self.chance(6)
        with self.body(header, always_runs=stop == count and count > 0 and not jumps):
            if header.startswith("while"):
                self.emit(f"{index} = {index} + 1")
            self.loop_indices.append(index)
            if jumps:
                with self.nested(f"if {self.condition()}"):
                    self.emit(self.pick("continue", "break"))
            yield
        self.loop_indices.pop()

    def loop(self):
        total = self.operand(dtypes=["float32"], is_updated=True)
        with self.repeated():
            if self.chance(20):
                self.statement()
            for _ in range(self.between(0, 2)):
                self.load(self.destination(self.pick(total.shape, self.shape()), scope="shared"))
            if self.chance(70):
                self.statements(3)
            with self.parallel(total.shape) as axes:
                self.emit(f"{total.at(axes)} += {self.expression(axes, {total.root})}")
            self.wrote(total)

    def product_loop(self):
        dtype, wide = self.gemm_types()
        accumulator = self.destination(tuple(self.extents[:2]), [wide], "fragment")
        self.emit(f"T.clear({accumulator})")
        self.wrote(accumulator)
        with self.repeated():
            with (
                self.body(f"if {self.condition()}") if self.chance(15) else contextlib.nullcontext()
            ):
                self.gemm(accumulator, dtype)
            if self.chance(25):
                self.second_gemm(accumulator)
            if self.chance(40):
                self.statements(3)
        self.unread.add(accumulator.root)

    def branch(self):
        with self.body(f"if {self.condition()}"):
            self.statements(2)
        if self.chance(40):
            with self.body("else"):
                self.statements(2)

    def roles(self):
        """The two sides run together, so each tile is for one of them or is only read."""
        team, live, frozen = self.team, self.live, self.frozen
        # A thread of a large block has few registers.
        most = 48 if self.threads > 384 else 96
        splits = [
            split
            for split in (128, 32, 64, 256, 48, 1)
            if 0 < split < len(team)
            and self.largest <= most * max(32, min(split, len(team) - split))
        ]
        if not splits:
            return self.thread_output()
        split = self.pick(*splits)
        self.splits += 1
        owners = {tile.root: self.between(0, 2) for tile in live}
        self.frozen = frozen | {root for root, owner in owners.items() if owner == 2}
        sides = [(f"if tx < {team.start + split}", team[:split]), ("else", team[split:])]
        if self.chance(50):
            sides = [(f"if tx >= {team.start + split}", team[split:]), ("else", team[:split])]
        made = []
        for side, (header, threads) in enumerate(sides[: self.between(1, 2)]):
            self.team = threads
            self.live = [tile for tile in live if owners[tile.root] != 1 - side]
            with self.body(header, always_runs=True):
                self.statements(3)
            made += [tile for tile in self.live if tile not in live]
        self.team, self.live, self.frozen = team, live + made, frozen
        return None

    def write(self):
        while self.remaining > 0 and self.tile_bytes < _TILE_BYTES // 2:
            self.statement()
        for feature, statement in self.hazards().items():
            if feature not in self.used:
                statement()
        self.publish(self.live)
        if not self.live or self.chance(20):
            self.store()
        share = 6 if self.is_streaming else 15
        switches = {switch: True for switch in _SWITCHES if self.chance(share)}
        return self.source(self.headers, switches)


def generate(random, target=None, is_simulated=False):
    """The source of a program whose result is defined: exactly, or within the oracle's bound."""
    # These are drawn once, or the features that make many programs undefined would be rare.
    features = {name for name, share in FEATURES.items() if random.randint(0, 99) >= 100 - share}
    if is_simulated:
        features.discard("long grid")  # It would take minutes.
    if target == "webgpu":
        features.discard("large sizes")  # No binding holds them.
    while True:
        program = _Program(random, features)
        source = program.write()
        if target == "webgpu" and _BEYOND_WEBGPU.search(source):
            continue
        if program.tile_bytes <= _TILE_BYTES_ON.get(target, _TILE_BYTES):
            with contextlib.suppress(UndefinedError):
                evaluate(source)
                return source


def under(setting, source):
    """The same program with one of `SETTINGS`, which must not change its result."""
    stages, *are_off = setting
    switches = dict(zip(_SWITCHES, are_off, strict=False)) | {"tegula.disable_extra_stages": True}
    source = re.sub(r"num_stages=\d+", f"num_stages={stages}", source)
    return re.sub(r"(?m)^PASS_CONFIGS = .*", f"PASS_CONFIGS = {switches}", source)
