"""Random statements that are easy to miscompile: accesses that meet, and integers that overflow."""

import contextlib
import dataclasses
import math

from fuzz.draft import Array
from fuzz.statements import Statements
from fuzz.values import storage_type

_NARROW = ("uint8", "int8", "uint8", "int16", "uint16")
#: Types as which the bits of small whole numbers are small whole numbers again.
_REREAD_AS = {"float32": "bfloat16", "int32": "int16", "int64": "int32", "int16": "int8"}
_NARROW_FORMS = (
    *("{} - {}", "{} + {}", "({} - {}) // 3", "({} + {}) >> 1", "({} - {}) % 7", "~{} + {}"),
    *("-{}", "({} << 3) - {}", "({} ^ {}) - {}", "T.abs({} - {})", "({} + {}) * 5 // 4"),
    *("T.if_then_else({} - {} < {}, 1, 2)", "T.if_then_else({} + {} > 127, 3, -1)"),
    *("T.max({} - {}, 9)", "({} + {} + {}) & 1023"),
)


@dataclasses.dataclass(frozen=True)
class _Overlap:
    """Two tensors in one memory. Each block keeps to a part with room for more than a tile."""

    owner: Array
    alias: Array
    shape: tuple[int, ...]
    shift: int


@dataclasses.dataclass(frozen=True)
class _Huge:
    """Block `bx` keeps to the `zone` rows from `anchor + bx * zone`, near the tensor's end."""

    tensor: Array
    length: str
    shape: tuple[int, ...]
    anchor: int
    zone: int


class Hazards(Statements):
    def __init__(self, random, features):
        super().__init__(random, features)
        self._overlap, self._huge = None, None

    @property
    def _is_whole_block(self):
        return len(self.team) == self.threads

    def hazards(self):
        """The statement for each of the program's features."""
        statements = {
            "collisions": self.collision,
            "narrow integers": self.narrow_arithmetic,
            "indices from data": self.scatter_or_gather,
            "unwritten tiles": lambda: self.partly_written(self.fresh()),
        }
        # Two roles would race in the one tensor.
        if self._is_whole_block:
            statements |= {"overlap": self.overlapping_accesses, "large sizes": self.far_access}

        def using(feature):
            return lambda: self.uses(feature) and statements[feature]()

        return {feature: using(feature) for feature in statements if feature in self.features}

    def _written(self, shape, dtypes=()):
        """A tile, or the block's own part of a tensor. Gives it, and what spells an element."""
        if self.chance(30):
            dtype = self.pick(*dtypes) if dtypes else self.dtype()
            tensor = self.tensor("Out", [self.blocks, *shape], dtype)
            return tensor, lambda indices: tensor.at(["bx", *indices])
        tile = self.operand(shape, dtypes, hidden=self.reducers, is_updated=True)
        self.wrote(tile)
        return tile, tile.at

    def collision(self):
        self.pick(
            *[self._colliding_updates] * 5, self._running_best, self._equal_stores, self._shift
        )()

    def _colliding_shapes(self):
        """That of a loop, and a smaller one for its iterations to meet in."""
        loop = self.recent(self.live).shape if self.live and self.chance(60) else self.shape()
        return loop, self.pick((loop[0],), (loop[-1],), (1,), (5,), (3, loop[-1]), (loop[0], 2))

    def _colliding_updates(self):
        op = self.pick("+", "+", "+", "-", "max", "min", "*", "&", "|", "^")
        dtypes = ["int32", "int32", "int64", "int8", "int16"]
        if op not in "&|^":
            dtypes += ["float32"] * 7 + ["float64"] + ["float16", "bfloat16"] * (op not in "+-")
        loop, shape = self._colliding_shapes()
        target, at = self._written(shape, [self.pick(*dtypes)])
        hidden = {target.root}
        with self.parallel(loop, True) as axes:
            for _ in range(self.pick(1, 1, 1, 2)):
                with self.perhaps_guarded(axes, hidden):
                    element, value = at(self.indices(shape, axes)), self.expression(axes, hidden)
                    if op == "*":
                        value = f"T.if_then_else({self.test(axes, hidden)}, -1, 1)"
                    elif op in "&|":
                        # One bit each, or a few iterations would settle the result.
                        value = f"{'~' * (op == '&')}(1 << (T.cast({value}, 'int32') + i) % 20)"
                    self._update(element, op, f"T.cast({value}, '{target.dtype}')")

    def _update(self, element, op, value):
        operands = [element, value][:: -1 if op != "-" and self.chance(30) else 1]
        if op in ("max", "min"):
            self.emit(f"{element} = T.{op}({', '.join(operands)})")
        elif self.chance(50):
            self.emit(f"{element} {op}= {value}")
        else:
            self.emit(f"{element} = {f' {op} '.join(operands)}")

    def _meeting(self, shape, axes):
        """Indices that are not from data, which only an update may have meet."""
        return [self.computed_index(size, axes, may_gather=False) for size in shape]

    def _running_best(self):
        loop, shape = self._colliding_shapes()
        target, at = self._written(shape, ["float32", "int32", "float16"])
        with self.parallel(loop) as axes:
            value, element = self.name("x"), at(self._meeting(shape, axes))
            self.emit(f"{value} = T.cast({self.expression(axes, {target.root})}, '{target.dtype}')")
            with self.nested(f"if {value} {self.pick('>', '<')} {element}"):
                self.emit(f"{element} = {value}")

    def _equal_stores(self):
        loop, shape = self._colliding_shapes()
        target, at = self._written(shape)
        with self.parallel(loop) as axes, self.perhaps_guarded(axes, {target.root}):
            indices = self._meeting(shape, axes)
            table = self.input(shape, "float32")
            value = self.pick("2", self.uniform(), f"({indices[0]}) % 5", table.at(indices))
            self.emit(f"{at(indices)} = {value}")

    def _shift(self):
        """Each iteration reads an element that only a later one writes."""
        shape = self.shape()
        target, at = self._written(shape, ["float32", "int32", "float16"])
        dim = self.between(0, len(shape) - 1)
        distance = min(self.pick(1, 1, 2, 8, 33), shape[dim] - 1)
        with self.parallel([n - distance * (d == dim) for d, n in enumerate(shape)]) as axes:
            ahead = [f"{name} + {distance}" if d == dim else name for d, name in enumerate(axes)]
            self.emit(
                f"{at(axes)} = T.cast({at(ahead)}, 'float32') + {self.term(axes, {target.root})}"
            )

    def scatter_or_gather(self):
        source = self.operand()
        shape, form = source.shape, self.pick("scatter", "gather", "gather", "row", "element")
        target, at = self._written(shape) if form == "scatter" else (source, None)
        dim = self.between(0, len(shape) - 1)
        order = self.order(shape[dim])
        if form == "scatter":
            with self.parallel(shape) as axes, self.perhaps_guarded(axes, {target.root}):
                indices = list(axes)
                indices[dim] = order.at([indices[dim]])
                self.emit(f"{at(indices)} = {self.expression(axes, {target.root})}")
            return
        tile = self.operand(shape, scope="shared", hidden={source.root}, is_updated=True)
        if form == "gather":
            tile = self.destination(shape, hidden={source.root})
            origin = self.input(shape, source.dtype) if self.chance(30) else source
            with self.parallel(shape) as axes:
                indices = list(axes)
                indices[dim] = order.at([indices[dim]])
                self.emit(f"{tile.at(axes)} = {origin.at(indices)}")
        else:
            whole = ":" if form == "row" and min(shape) > 1 else "0"
            ends = [[whole] * len(shape) for _ in range(2)]
            for end in ends:
                end[dim] = order.at([f"({self.uniform()} + {self.between(0, 9)}) % {shape[dim]}"])
            self.emit(f"T.copy({source.at(ends[0])}, {tile.at(ends[1])})")
        self.wrote(tile)

    def _bits(self, shape, dtype):
        """A tensor or a tile with values from all over its type's range."""
        tensor = self.tensor("Bits", list(map(self.ragged, shape)), dtype)
        if self.chance(50):
            return tensor
        tile = self.fresh(shape, [dtype])
        self.emit(f"T.copy({tensor.at([0] * len(shape))}, {tile})")
        return tile

    def narrow_arithmetic(self):
        shape, dtype = self.shape(), self.pick(*_NARROW)
        sources = [self._bits(shape, dtype) for _ in range(2)]
        tile = self.fresh(shape, [self.pick("int32", "int32", "float32", dtype, *_NARROW[:2])])
        with self.parallel(shape) as axes:

            def operand():
                a, b = (self.pick(*sources).at(self.indices(shape, axes)) for _ in range(2))
                form = self.pick("element", "element", "element", "named", "cast")
                inner = f"{a} {self.pick('-', '+', '*' if '8' in dtype else '-')} {b}"
                if form == "named":
                    self.emit(f"{(name := self.name('x'))} = {inner}")
                    return name
                return a if form == "element" else f"T.cast({inner}, '{dtype}')"

            form = self.pick(*_NARROW_FORMS, *["{} * {}", "{} * {} >> 4"] * ("8" in dtype))
            self.emit(
                f"{tile.at(axes)} = {form.format(*(operand() for _ in range(form.count('{}'))))}"
            )
        self.wrote(tile)
        # Later statements would seldom be exact on values of this size.
        if "16" in dtype or self.chance(60):
            self.store(tile, keeps_type=True)
            self.live.remove(tile)

    def _new_overlap(self):
        m, n, k = self.extents
        shape = self.pick((m, k), (k, n), self.shape())
        dtype = self.pick("float16", "float32", "int32", self.dtype())
        row = math.prod(shape[1:])
        shift = self.pick(0, 0, row, 8 * row, 1, 8)
        sizes = [self.blocks, shape[0] + 16, *shape[1:]]
        owner, other = self.parameter("Out", sizes, dtype), dtype
        is_exact = "int" in dtype or "real floats" not in self.features
        if dtype in _REREAD_AS and is_exact and self.chance(35):
            other, sizes = _REREAD_AS[dtype], [*sizes[:-1], 2 * sizes[-1]]
        alias = self.parameter("Alias", sizes, other)
        self.overlaps[alias.name] = (owner.name, shift)
        return _Overlap(owner, alias, shape, shift)

    def _own_corner(self, shape):
        return ["bx", self.pick("0", "0", "1", "8", f"{self.uniform()} % 2 * 8")] + ["0"] * (
            len(shape) - 1
        )

    def loaded(self, shape, dtype):
        """Any load may be from memory that overlaps, even one that a pipeline starts early."""
        overlap = self._overlap
        if overlap and shape == overlap.shape and self._is_whole_block and self.chance(60):
            return self.pick(overlap.alias, overlap.owner).at(self._own_corner(shape))
        return super().loaded(shape, dtype)

    def _transfer(self, tile, tensor, corner, is_store):
        """Moves a tile to or from a tensor, by a copy or element by element."""
        if self.chance(65):
            ends = [tensor.at(corner), tile][:: -1 if is_store else 1]
            self.emit("T.copy({}, {})".format(*ends))
            return
        leading = len(corner) - len(tile.shape)
        with self.parallel(tile.shape) as axes:
            element = tensor.at([*corner[:leading], *map("{} + {}".format, corner[leading:], axes)])
            self.emit("{} = {}".format(*[tile.at(axes), element][:: -1 if is_store else 1]))

    def overlapping_accesses(self):
        overlap = self._overlap = self._overlap or self._new_overlap()
        shape, is_one_type = overlap.shape, overlap.alias.dtype == overlap.owner.dtype
        written, read = [overlap.owner, overlap.alias][:: self.pick(1, -1) if is_one_type else 1]
        for is_store in self.pick(
            (True, False), (False, True), (True, False, True), (False, True, False)
        ):
            if not is_store:
                tile = self.destination(shape, [read.dtype])
                self._transfer(tile, read, self._own_corner(shape), is_store)
                self.wrote(tile)
            elif is_one_type and overlap.shift == 0 and self.chance(40):
                with self.parallel(shape) as axes:
                    new, old = (tensor.at(["bx", *axes]) for tensor in (written, read))
                    for _ in range(self.between(1, 2)):
                        self.emit(f"{new} = T.cast({old}, 'float32') - {self.term(axes, ())}")
            else:
                tile = self.operand(shape, [written.dtype] if self.chance(70) else ())
                self._transfer(tile, written, self._own_corner(shape), is_store)

    def _new_huge(self):
        """It has about 2**31 bytes, so with the smallest types as many elements."""
        m, n, _ = self.extents
        shape = self.pick((n,), (n,), (m,), (m, n))
        floats = [] if "real floats" in self.features else ["float16", "float32"]
        dtype = self.pick("int8", "int8", "int8", "uint8", "uint8", "int32", *floats)
        limit, zone = 2**31 // storage_type(dtype).itemsize, (shape[0] + 31) // 16 * 16
        rest, strides = [self.ragged(size) for size in shape[1:]], None
        if rest and self.chance(50):
            strides = [limit // (4 * self.blocks * zone) // 16 * 16, 1]
        rows = limit // (strides[0] if strides else math.prod(rest))
        rows += self.pick(-1, 0, 5, zone, self.blocks * zone // 2, rows // 16)
        anchor = (rows + self.pick(0, 24, 40) - self.blocks * zone) // 16 * 16 + self.oddly(30)
        length = self.dynamic(rows, "int64") if self.chance(50) else str(rows)
        tensor = self.parameter("Huge", [rows, *rest], dtype, [length, *rest], strides)
        return _Huge(tensor, length, shape, anchor, zone)

    @contextlib.contextmanager
    def _far_offset(self, huge):
        """At most 16 rows into the block's zone, by arithmetic that may overflow int32."""
        zones, rest = divmod(huge.anchor, huge.zone)
        start, name = f"(bx + {zones}) * {huge.zone} + {rest}", self.name("at")
        form = self.pick("product", "division", "choice", "variable", "loop", "size", "argument")
        if form == "loop":
            with self.nested(
                f"for {name} in {self.pick('range', 'T.serial')}({start}, {start} + 16, 8)"
            ):
                yield name
            return
        if form == "variable":
            self.emit(f"{name} = {start}")
            with self.nested(f"if {self.condition()}"):
                self.emit(f"{name} = {name} + 8")
            start = name
        elif form == "division":
            divisor = self.pick(4, 3)
            start = f"(({start}) * {divisor} + 1) // {divisor}"
        elif form == "choice":
            # Evaluated here, as it may read the tile that the access goes on to write.
            self.emit(f"{name} = {self.condition()}")
            start = f"T.if_then_else({name}, {start}, {start} + 8)"
        elif form == "size":
            start = f"{huge.length} - {huge.tensor.shape[0] - huge.anchor} + bx * {huge.zone}"
        elif form == "argument":
            start = f"{self.scalar(huge.anchor, 'int64')} + bx * {huge.zone}"
        yield start

    def far_access(self):
        huge = self._huge = self._huge or self._new_huge()
        shape, tensor, rest = huge.shape, huge.tensor, ["0"] * (len(huge.shape) - 1)
        for is_store in self.pick((False,), (True,), (False, True), (True, False)):
            tile = self.operand(shape, [tensor.dtype], is_updated=not is_store)
            form = self.pick("point", "point", "slice", "to the end", "guarded")
            with self._far_offset(huge) as start:
                if form == "point" or 1 in shape:
                    self._transfer(tile, tensor, [start, *rest], is_store)
                elif form == "guarded":
                    with (
                        self.parallel(shape) as axes,
                        self.nested(f"if {start} + i < {huge.length}"),
                    ):
                        ends = [tile.at(axes), tensor.at([f"{start} + i", *list(axes)[1:]])]
                        self.emit("{} = {}".format(*ends[:: -1 if is_store else 1]))
                else:
                    rows = f"{start} : {start} + {shape[0]}" if form == "slice" else f"{start} :"
                    if form == "to the end" and not is_store and self.chance(50):
                        # A static slice must not be longer than its tile.
                        firsts = ["bx"] if huge.length.isdigit() else ["0", "3", "bx"]
                        rows = f"{self.pick(*firsts)} :"
                    ends = [tensor.at([rows, *(f"0 : {n}" for n in shape[1:])]), tile]
                    self.emit("T.copy({}, {})".format(*ends[:: -1 if is_store else 1]))
            if not is_store:
                self.wrote(tile)
