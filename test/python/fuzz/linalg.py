"""Random functions of linalg ops, with the results that NumPy gives.

All values are whole numbers that their types hold exactly, in whatever order they are summed, so
every element must be equal. `python -m fuzz.linalg 0 200 [CHIP]` checks a range of seeds.
"""

import dataclasses
import math
import random
import sys

import ml_dtypes
import numpy as np

import tegula
from support import Target
from tegula.passes import PassManager, parse

CHIPS = ("cpu", "cpu", "cpu", "sm_80", "sm_90a", "sm_90a", "sm_100a", "gfx942", "gfx950")
#: With the largest magnitude up to which each holds every whole number.
TYPES = {
    "f16": (np.float16, 2**11),
    "bf16": (ml_dtypes.bfloat16, 2**8),
    "f32": (np.float32, 2**24),
    "f64": (np.float64, 2**40),
    "i8": (np.int8, 127),
    "i16": (np.int16, 2**15 - 1),
    "i32": (np.int32, 2**31 - 1),
    "i64": (np.int64, 2**40),
}
SIZES = (1, 2, 3, 5, 8, 16, 17, 24, 33, 64, 70, 130, 260)
MOST_ELEMENTS = 20000
#: The op for floats, the op for integers, and NumPy's.
BINARY = [
    ("addf", "addi", np.add),
    ("subf", "subi", np.subtract),
    ("mulf", "muli", np.multiply),
    ("maximumf", "maxsi", np.maximum),
    ("minnumf", "minsi", np.minimum),
]


class Unsuitable(Exception):
    """The op that was drawn does not fit the values, or would not be exact."""


def require(condition):
    if not condition:
        raise Unsuitable


def is_float(element):
    return "f" in element


def literal(number, element):
    return f"{number}.0" if is_float(element) else str(number)


def affine_map(rank, results):
    dims = ", ".join(f"d{n}" for n in range(rank))
    indices = ", ".join(f"d{x}" if isinstance(x, int) else x for x in results)
    return f"affine_map<({dims}) -> ({indices})>"


def conversion(name, source, target):
    """A line that defines `name`.c, or none where the types are one."""
    if source == target:
        return "", name
    bits = [int(each.lstrip("bfi")) for each in (source, target)]
    if is_float(source) and is_float(target) and bits[0] == bits[1]:
        first, wide = conversion(name, source, "f32")
        second, result = conversion(wide, "f32", target)
        return first + second, result
    if is_float(source) != is_float(target):
        op = "fptosi" if is_float(source) else "sitofp"
    elif is_float(source):
        op = "extf" if bits[0] < bits[1] else "truncf"
    else:
        op = "extsi" if bits[0] < bits[1] else "trunci"
    return f"{name}.c = arith.{op} {name} : {source} to {target}\n", f"{name}.c"


@dataclasses.dataclass
class Value:
    name: str
    element: str
    type: str
    array: np.ndarray

    @property
    def shape(self):
        return self.array.shape


class Writer:
    def __init__(self, seed, has_constants):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.has_constants = has_constants
        share = self.random.choice([0, 0, 0.4, 1])
        self.dynamic = {n for n in range(2, 600) if self.random.random() < share}
        self.elements = self.random.sample(sorted(TYPES), 2) + ["f32", "bf16"][: 1 + seed % 2]
        self.parameters, self.arguments, self.lines, self.values = [], [], [], []

    def type_of(self, shape, element):
        return f"tensor<{''.join('?x' if n in self.dynamic else f'{n}x' for n in shape)}{element}>"

    def emit(self, text):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name

    def define(self, text, element, array, kind=None):
        """`text` ends where its result's type goes. That is `kind`, if it is not the usual one."""
        require(array.size <= MOST_ELEMENTS and np.abs(array).max(initial=0) <= TYPES[element][1])
        usual = self.type_of(array.shape, element)
        name = self.emit(f"{text} {kind or usual}")
        if kind not in (None, usual):
            name = self.emit(f"tensor.cast {name} : {kind} to {usual}")
        return Value(name, element, usual, np.asarray(array, np.int64))

    def parameter(self, kind, argument):
        self.parameters.append(f"%a{len(self.parameters)}: {kind}")
        self.arguments.append(argument)
        return f"%a{len(self.parameters) - 1}"

    def input(self, shape=None, element=None):
        if shape is None:
            shape = [
                self.random.choice(SIZES) for _ in range(self.random.choice([1, 2, 2, 2, 3, 4]))
            ]
        require(math.prod(shape) <= MOST_ELEMENTS)
        element = element or self.random.choice(self.elements)
        array, kind = np.asarray(self.numbers.integers(-2, 3, shape)), self.type_of(shape, element)
        return Value(self.parameter(kind, array.astype(TYPES[element][0])), element, kind, array)

    def pick(self):
        """Recent values are likelier, so that chains form."""
        return self.values[-min(len(self.values), 1 + int(self.random.expovariate(0.9)))]

    def like(self, shape, element=None):
        fitting = [x for x in self.values if x.shape == shape and element in (None, x.element)]
        return (
            self.random.choice(fitting)
            if fitting and self.random.random() < 0.7
            else self.input(shape, element)
        )

    def size(self, number):
        """As it stands in a list of sizes."""
        if number not in self.dynamic:
            return str(number)
        for value in self.values:
            if number in value.shape:
                dim = self.emit(f"arith.constant {value.shape.index(number)} : index")
                return self.emit(f"tensor.dim {value.name}, {dim} : {value.type}")
        return self.parameter("index", number)

    def empty(self, shape, element):
        sizes = ", ".join(self.size(n) for n in shape if n in self.dynamic)
        return self.define(f"tensor.empty({sizes}) :", element, np.zeros(shape))

    def filled(self, shape, element, number):
        empty = self.empty(shape, element)
        value = self.emit(f"arith.constant {literal(number, element)} : {element}")
        text = f"linalg.fill ins({value} : {element}) outs({empty.name} : {empty.type}) ->"
        return self.define(text, element, np.full(shape, number))

    def start(self, shape, element):
        """What a reduction starts from."""
        if self.random.random() < 0.3:
            return self.like(tuple(shape), element)
        return self.filled(shape, element, self.random.choice([0, 0, 1, -3]))

    @staticmethod
    def operands(inputs, output):
        names, types = (", ".join(getattr(x, key) for x in inputs) for key in ("name", "type"))
        return f"ins({names} : {types}) outs({output.name} : {output.type})"

    def generic(self, inputs, output, maps, reduced, body, array):
        rank = 1 + max([-1, *(x for each in maps for x in each if isinstance(x, int))])
        loops = ", ".join('"reduction"' if n in reduced else '"parallel"' for n in range(rank))
        listed = ", ".join(affine_map(rank, each) for each in maps)
        arguments = "".join(f"%x{n}: {x.element}, " for n, x in enumerate(inputs))
        text = (
            f"linalg.generic {{indexing_maps = [{listed}], iterator_types = [{loops}]}}\n"
            f"{self.operands(inputs, output)} {{\n^bb0({arguments}%old: {output.element}):\n{body}"
            f"linalg.yield %r : {output.element}\n}} ->"
        )
        return self.define(text, output.element, array)

    def combining(self, ops, names, element):
        """The body that ends in `%r = op(names)`, which are pairs of a name and its type."""
        lines, operands = zip(
            *(conversion(name, kind, element) for name, kind in names), strict=True
        )
        op = f"arith.{ops[not is_float(element)]}"
        return f"{''.join(lines)}%r = {op} {', '.join(operands)} : {element}\n"

    def op_elementwise(self):
        """Its second operand may be permuted and broadcast, or keep a dimension of one."""
        x, ops = self.pick(), self.random.choice(BINARY)
        rank = x.array.ndim
        dims = [n for n in range(rank) if self.random.random() < 0.7]
        if self.random.random() < 0.3:
            self.random.shuffle(dims)
        element = self.random.choice([x.element, x.element, *self.elements])
        y = self.like(tuple(x.shape[n] for n in dims))
        require(max(np.abs(each.array).max() for each in (x, y)) <= TYPES[element][1])
        spread = y.array.transpose(np.argsort(dims)).reshape(
            [x.shape[n] if n in dims else 1 for n in range(rank)]
        )
        indices = ["0" if x.shape[n] == 1 and self.random.random() < 0.5 else n for n in dims]
        body = self.combining(ops, [("%x0", x.element), ("%x1", y.element)], element)
        maps = [range(rank), indices, range(rank)]
        return self.generic(
            [x, y], self.empty(x.shape, element), maps, (), body, ops[2](x.array, spread)
        )

    def op_named(self):
        x = self.pick()
        y = self.like(x.shape, x.element)
        name, function = self.random.choice(
            [("add", np.add), ("mul", np.multiply), ("max", np.maximum)]
        )
        output = self.random.choice([x, self.empty(x.shape, x.element)])
        return self.define(
            f"linalg.{name} {self.operands([x, y], output)} ->",
            x.element,
            function(x.array, y.array),
        )

    def op_update(self):
        """An elementwise op that reads its output."""
        x, ops = self.pick(), self.random.choice(BINARY)
        y, loops = self.like(x.shape, x.element), range(x.array.ndim)
        body = self.combining(ops, [("%old", x.element), ("%x0", x.element)], x.element)
        return self.generic([y], x, [loops, loops], (), body, ops[2](x.array, y.array))

    def op_index(self):
        x = self.pick()
        require(x.array.ndim > 0 and max(x.shape) <= TYPES[x.element][1])
        dim, rank = self.random.randrange(x.array.ndim), x.array.ndim
        body = f"%i = linalg.index {dim} : index\n%n = arith.index_cast %i : index to i32\n"
        body += self.combining(BINARY[1], [("%x0", x.element), ("%n", "i32")], x.element)
        array = x.array - np.indices(x.shape)[dim]
        return self.generic([x], self.empty(x.shape, x.element), [range(rank)] * 2, (), body, array)

    def op_reduce(self):
        x, ops = self.pick(), self.random.choice([BINARY[0], BINARY[0], *BINARY[3:]])
        rank = x.array.ndim
        require(rank > 0)
        reduced = tuple(
            {
                self.random.choice([rank - 1, self.random.randrange(rank)])
                for _ in range(self.random.choice([1, 1, 2, 3]))
            }
        )
        kept = [n for n in range(rank) if n not in reduced]
        element = self.random.choice([x.element, "f32"])
        start = self.start([x.shape[n] for n in kept], element)
        require(np.abs(x.array).sum(reduced).max() + np.abs(start.array).max() <= TYPES[element][1])
        body = self.combining(ops, [("%x0", x.element), ("%old", element)], element)
        array = ops[2](start.array, ops[2].reduce(x.array, reduced))
        return self.generic([x], start, [range(rank), kept], reduced, body, array)

    def op_normalize(self):
        """Combines each element with its line's reduction, as a softmax does."""
        x = self.pick()
        require(x.array.ndim > 1)
        rank, ops = x.array.ndim, self.random.choice(BINARY[3:])
        dim = self.random.choice([rank - 1, self.random.randrange(rank)])
        kept = [n for n in range(rank) if n != dim]
        start = self.filled([x.shape[n] for n in kept], x.element, 0)
        body = self.combining(ops, [("%old", x.element), ("%x0", x.element)], x.element)
        peak = self.generic(
            [x], start, [range(rank), kept], [dim], body, ops[2].reduce(x.array, dim, initial=0)
        )
        body = self.combining(BINARY[1], [("%x0", x.element), ("%x1", x.element)], x.element)
        array = x.array - np.expand_dims(peak.array, dim)
        return self.generic(
            [x, peak],
            self.empty(x.shape, x.element),
            [range(rank), kept, range(rank)],
            (),
            body,
            array,
        )

    def op_ordered(self):
        """A reduction whose order matters: each element less what came before."""
        x = self.pick()
        require(x.array.ndim > 0)
        rank, dim = x.array.ndim, self.random.randrange(x.array.ndim)
        kept = [n for n in range(rank) if n != dim]
        start = self.start([x.shape[n] for n in kept], x.element)
        array = start.array
        for line in np.moveaxis(x.array, dim, 0):
            require(np.abs(array := line - array).max() <= TYPES[x.element][1])
        body = self.combining(BINARY[1], [("%x0", x.element), ("%old", x.element)], x.element)
        return self.generic([x], start, [range(rank), kept], [dim], body, np.asarray(array))

    def op_matmul(self):
        x = self.pick()
        require(x.array.ndim in (2, 3))
        batch, other = x.shape[:-2], self.random.choice(SIZES)
        if self.random.random() < 0.7:
            a, b = x, self.like((*batch, x.shape[-1], other), x.element)
        else:
            a, b = self.like((*batch, other, x.shape[-2]), x.element), x
        element = self.random.choice([x.element, "f32" if is_float(x.element) else "i32"])
        start = self.start((*batch, a.shape[-2], b.shape[-1]), element)
        require(
            (np.abs(a.array) @ np.abs(b.array) + np.abs(start.array)).max() <= TYPES[element][1]
        )
        # Beyond this, the three products of TF32 that stand for one of float32 round.
        require(max(np.abs(a.array).max(), np.abs(b.array).max()) <= 2**11)
        text = f"linalg.{'batch_' * len(batch)}matmul {self.operands([a, b], start)} ->"
        return self.define(text, element, a.array @ b.array + start.array)

    def reshaped(self, text, x, array):
        """For the ops whose syntax ends without a type."""
        output = self.empty(array.shape, x.element)
        name = self.emit(text.format(self.operands([x], output)))
        return Value(name, x.element, output.type, array)

    def op_transpose(self):
        x = self.pick()
        require(x.array.ndim > 1)
        order = self.random.sample(range(x.array.ndim), x.array.ndim)
        return self.reshaped(
            f"linalg.transpose {{}} permutation = {order}", x, x.array.transpose(order)
        )

    def op_broadcast(self):
        x, size = self.pick(), self.random.choice(SIZES)
        require(x.array.ndim < 4)
        dim = self.random.randint(0, x.array.ndim)
        array = np.repeat(np.expand_dims(x.array, dim), size, dim)
        return self.reshaped(f"linalg.broadcast {{}} dimensions = [{dim}]", x, array)

    def window(self, shape):
        """NumPy's slices, and MLIR's."""
        steps = [self.random.choice([1, 1, 1, 2, 3]) for _ in shape]
        starts = [self.random.choice([0, self.random.randrange(n)]) for n in shape]
        most = [
            len(range(start, n, step)) for start, n, step in zip(starts, shape, steps, strict=True)
        ]
        sizes = [self.random.choice([n, self.random.randint(1, n)]) for n in most]
        slices = tuple(
            slice(a, a + (n - 1) * step + 1, step)
            for a, n, step in zip(starts, sizes, steps, strict=True)
        )
        lists = (", ".join(map(self.size, each)) for each in (starts, sizes))
        return slices, "".join(f"[{each}] " for each in lists) + str(steps)

    def op_slice(self):
        x = self.pick()
        require(x.array.ndim > 0)
        slices, text = self.window(x.shape)
        return self.define(
            f"tensor.extract_slice {x.name}{text} : {x.type} to", x.element, x.array[slices]
        )

    def op_insert(self):
        x = self.pick()
        require(x.array.ndim > 0)
        slices, text = self.window(x.shape)
        part, array = self.like(x.array[slices].shape, x.element), x.array.copy()
        array[slices] = part.array
        return self.define(
            f"tensor.insert_slice {part.name} into {x.name}{text} : {part.type} into",
            x.element,
            array,
        )

    def op_pad(self):
        x, number = self.pick(), self.random.choice([0, 0, -1])
        require(x.array.ndim > 0)
        low, high = ([self.random.choice([0, 0, 1, 4]) for _ in x.shape] for _ in range(2))
        array = np.pad(x.array, list(zip(low, high, strict=True)), constant_values=number)
        value = self.emit(f"arith.constant {literal(number, x.element)} : {x.element}")
        indices = ", ".join(f"%i{n}: index" for n in range(array.ndim))
        sizes = (
            "?x" if old in self.dynamic else f"{new}x"
            for old, new in zip(x.shape, array.shape, strict=True)
        )
        text = (
            f"tensor.pad {x.name} low{low} high{high} {{\n^bb0({indices}):\n"
            f"tensor.yield {value} : {x.element}\n}} : {x.type} to"
        )
        return self.define(text, x.element, array, f"tensor<{''.join(sizes)}{x.element}>")

    def op_concat(self):
        x = self.pick()
        require(x.array.ndim > 0)
        y, dim = self.like(x.shape, x.element), self.random.randrange(x.array.ndim)
        array = np.concatenate([x.array, y.array], dim)
        sizes = (
            "?x" if old in self.dynamic else f"{new}x"
            for old, new in zip(x.shape, array.shape, strict=True)
        )
        text = f"tensor.concat dim({dim}) {x.name}, {y.name} : ({x.type}, {y.type}) ->"
        return self.define(text, x.element, array, f"tensor<{''.join(sizes)}{x.element}>")

    def op_reshape(self):
        x = self.pick()
        require(x.array.ndim > 0)
        dim, rank = self.random.randrange(x.array.ndim), x.array.ndim
        sizes = ["?" if n in self.dynamic else str(n) for n in x.shape]
        if dim + 1 < rank and self.random.random() < 0.6:
            shape = (*x.shape[:dim], x.shape[dim] * x.shape[dim + 1], *x.shape[dim + 2 :])
            sizes[dim : dim + 2] = ["?" if "?" in sizes[dim : dim + 2] else str(shape[dim])]
            op, rest = "collapse_shape", ""
        else:
            require(x.shape[dim] % 2 == 0 and rank < 4)
            shape = (*x.shape[:dim], x.shape[dim] // 2, 2, *x.shape[dim + 1 :])
            sizes[dim : dim + 1] = ["?" if sizes[dim] == "?" else str(shape[dim]), "2"]
            given = (
                self.parameter("index", n) if size == "?" else size
                for n, size in zip(shape, sizes, strict=True)
            )
            op, rest = "expand_shape", f" output_shape [{', '.join(given)}]"
        groups = [[n + (n > dim), *[n + 1] * (n == dim)] for n in range(min(rank, len(shape)))]
        text = f"tensor.{op} {x.name} {groups}{rest} : {x.type} into"
        return self.define(
            text, x.element, x.array.reshape(shape), f"tensor<{'x'.join([*sizes, x.element])}>"
        )

    def op_constant(self):
        x = self.pick()
        require(self.has_constants and x.array.ndim > 0 and x.array.size <= 40)
        array = self.numbers.integers(-3, 4, x.shape)
        listed = array.astype(float if is_float(x.element) else int).tolist()
        kind = f"tensor<{''.join(f'{n}x' for n in x.shape)}{x.element}>"
        return self.define(f"arith.constant dense<{listed}> :", x.element, array, kind)

    def add(self, make):
        marks = len(self.lines), len(self.parameters)
        try:
            self.values.append(make())
        except Unsuitable:
            del self.lines[marks[0] :], self.parameters[marks[1] :], self.arguments[marks[1] :]


@dataclasses.dataclass
class Function:
    chip: str
    text: str
    arguments: list = dataclasses.field(repr=False)
    results: list = dataclasses.field(repr=False)
    #: Whether upstream bufferizes it first, so that the compiler gets memrefs.
    on_memrefs: bool

    def __str__(self):
        return f"for {self.chip}{', bufferized' * self.on_memrefs}:\n{self.text}"

    @classmethod
    def draw(cls, seed, chip=None):
        on_memrefs = seed % 4 == 3
        writer = Writer(seed, has_constants=not on_memrefs)
        ops = [getattr(writer, name) for name in sorted(dir(writer)) if name.startswith("op_")]
        ops += [writer.op_elementwise, writer.op_matmul] * 3 + [writer.op_reduce] * 2
        while not writer.values:
            writer.add(writer.input)
        count = writer.random.randint(2, 9)
        while len(writer.values) < count:
            writer.add(writer.random.choice(ops))
        results = [
            writer.values[-1],
            *writer.random.choices(writer.values, k=writer.random.choice([0, 0, 1, 2])),
        ]
        names, types = (", ".join(getattr(x, key) for x in results) for key in ("name", "type"))
        head = f"func.func @main({', '.join(writer.parameters)}) -> ({types}) {{"
        text = "\n".join([head, *writer.lines, f"return {names} : {types}", "}"])
        return cls(chip or writer.random.choice(CHIPS), text, writer.arguments, results, on_memrefs)

    def check(self):
        source = self.text
        if self.on_memrefs:
            source = parse(source)
            passes = "one-shot-bufferize{bufferize-function-boundaries},canonicalize"
            PassManager.parse(passes, source.context).run(source)
        kernel = tegula.compile(source, target=self.chip)
        arguments = [x.copy() if isinstance(x, np.ndarray) else x for x in self.arguments]
        got = Target(self.chip).run_arrays(kernel, *arguments)
        for actual, value in zip(
            got if isinstance(got, tuple) else [got], self.results, strict=True
        ):
            # Where its terms cancel, a split product of float32 can leave a subnormal number.
            flushed = np.where(
                np.abs(actual.astype(np.float64)) < 2.0**-100, 0, actual.astype(np.float64)
            )
            np.testing.assert_array_equal(flushed, value.array.astype(np.float64), strict=True)
            assert actual.dtype == TYPES[value.element][0]
        for after, before in zip(arguments, self.arguments, strict=True):
            assert self.on_memrefs or np.array_equal(after, before), "a tensor argument was written"


def main(first, last, chip=None):
    failures = 0
    for seed in range(int(first), int(last)):
        function = Function.draw(seed, chip)
        try:
            function.check()
        except (AssertionError, ValueError, tegula.CompileError, tegula.SimulationError) as error:
            failures += 1
            print(f"seed {seed} {function}\n{error}\n", flush=True)
    print(f"{failures} of {int(last) - int(first)} failed")
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) > 0)
