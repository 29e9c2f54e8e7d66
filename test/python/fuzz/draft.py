"""A program while it is being written: its text, its buffers, and which of them hold values."""

import contextlib
import dataclasses
import itertools
import math
import re


@dataclasses.dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    dtype: str
    scope: str
    #: The buffer whose memory this is, which differs from `name` for a view.
    root: str

    def __str__(self):
        return self.name

    def at(self, indices):
        return f"{self.name}[{', '.join(map(str, indices))}]"


class Draft:
    """`random` needs only `randint`. Its lowest answers give the simplest program."""

    def __init__(self, random, features):
        self.between = random.randint
        #: The features that the program may use, and those that it has used.
        self.features, self.used = features, set()
        #: A tidy program is mostly aligned and of common sizes, so it reaches the fast paths.
        self.is_tidy = self.chance(50)
        #: A streaming one also keeps to pipelined loops, and to what producer warps can serve.
        self.is_streaming = self.is_tidy and self.chance(50)
        self._numbers = itertools.count()
        self._parameters, self._dynamic, self._lines, self._depth = [], [], [], 2
        self.sizes, self._misaligned, self.prologue = {}, [], []
        #: For a tensor that lies in another's memory: that one, and how many elements in.
        self.overlaps = {}
        #: The allocations of each enclosing body that has its own, and their depth.
        self._scopes = [(self.prologue, 0)]
        self.inputs, self.reducers = [], set()
        self.tile_bytes = 0
        #: The tiles that hold values here, and the roots that are out of bounds for writing.
        self.live, self.frozen = [], set()
        #: Roots whose latest values nothing has used yet.
        self.unread = set()
        #: Integers that are at least zero, and on which the block's threads agree.
        self.loop_indices, self.variables = [], []

    def chance(self, percent):
        return self.between(0, 99) >= 100 - percent

    def uses(self, feature, percent=100):
        """Whether to use a feature here."""
        if feature not in self.features or not self.chance(percent):
            return False
        self.used.add(feature)
        return True

    def oddly(self, percent):
        """The chance of something that rules out a fast path."""
        return self.chance(percent // (8 if self.is_streaming else 4 if self.is_tidy else 1))

    def pick(self, *options):
        return options[self.between(0, len(options) - 1)]

    def recent(self, options):
        """Prefers the last ones, which makes chains of statements that depend on each other."""
        return options[-1 - min(self.between(0, len(options) - 1) for _ in range(2))]

    def name(self, stem):
        return f"{stem}{next(self._numbers)}"

    def emit(self, line):
        self._lines.append("    " * self._depth + line)

    @contextlib.contextmanager
    def nested(self, header):
        self.emit(header + ":")
        self._depth += 1
        start = len(self._lines)
        yield
        if len(self._lines) == start:
            self.emit("pass")
        self._depth -= 1

    @contextlib.contextmanager
    def scope(self):
        """Puts what is allocated meanwhile at this point, not at the top of the kernel."""
        position = len(self._lines)
        self._scopes.append(([], self._depth))
        yield
        self._lines[position:position] = self._scopes.pop()[0]

    def _declare(self, line):
        lines, depth = self._scopes[-1]
        lines.append("    " * depth + line)

    def scalar(self, value, dtype="int32"):
        """A parameter, so that the compiler cannot know the value."""
        name = self.name("n")
        self.sizes[name] = value
        self._parameters.append(f"{name}: T.{dtype}")
        return name

    def dynamic(self, size, dtype="int32"):
        name = self.name("d")
        self.sizes[name] = size
        self._dynamic.append(f'{name} = T.dynamic("{name}", "{dtype}")')
        return name

    def parameter(self, stem, shape, dtype, sizes=None, strides=None):
        """`sizes` spells the shape, if some of it is dynamic."""
        name, sizes = self.name(stem), ", ".join(map(str, sizes or shape))
        kind = f"StridedTensor([{sizes}], {strides}" if strides else f"Tensor([{sizes}]"
        self._parameters.append(f'{name}: T.{kind}, "{dtype}")')
        return Array(name, tuple(shape), dtype, "global", name)

    def tensor(self, stem, shape, dtype):
        """One that may be dynamic, empty, strided or misaligned."""
        sizes = [self.dynamic(0 if self.chance(10) else n) if self.chance(15) else n for n in shape]
        strides = None
        if self.chance(10):
            strides = [2 if self.oddly(25) else 1]
            for size in shape[:0:-1]:
                strides.insert(0, strides[0] * size + (1 if self.oddly(30) else 16))
        tensor = self.parameter(stem, shape, dtype.replace("int4", "int8"), sizes, strides)
        if self.oddly(2):
            self._misaligned.append(tensor.name)
        return tensor

    def allocate(self, shape, dtype, scope):
        name = self.name(scope[0])
        self._declare(f'{name} = T.alloc_{scope}({shape}, "{dtype}")')
        self.tile_bytes += math.prod(shape) * int(re.search(r"\d+", dtype)[0]) // 8
        return Array(name, shape, dtype, scope, name)

    def allocate_reducer(self, shape, dtype, op):
        name = self.name("reducer")
        self._declare(f'{name} = T.alloc_reducer({shape}, "{dtype}", "{op}")')
        self.reducers.add(name)
        return Array(name, shape, dtype, "fragment", name)

    def view(self, tile, shape):
        name = self.name("view")
        self._declare(f"{name} = T.reshape({tile}, {shape})")
        return dataclasses.replace(tile, name=name, shape=shape)

    def read(self, tile):
        self.unread.discard(tile.root)
        return tile

    def wrote(self, tile):
        self.live = [each for each in self.live if each != tile] + [tile]
        self.unread.add(tile.root)

    def source(self, headers, pass_configs):
        """`headers` are the launch, and any condition under which the whole body stands."""
        # Naming the thread changes how a kernel is compiled, so only those that need it do.
        if any(re.search(r"\btx\b", line) for line in self._lines):
            self.prologue.append("tx = T.get_thread_binding()")
        body = [f"        {line}" for line in self.prologue] + self._lines
        lines = [
            "import tegula.language as T",
            "",
            f"FEATURES = {sorted(self.used)}",
            f"SIZES = {self.sizes}",
            f"MISALIGNED = {self._misaligned}",
            f"OVERLAPS = {self.overlaps}",
            f"PASS_CONFIGS = {pass_configs}",
            *self._dynamic,
            "\n\n@T.prim_func\ndef main(",
            *(f"    {parameter}," for parameter in self._parameters),
            "):",
            *(f"{'    ' * depth}{header}:" for depth, header in enumerate(headers, 1)),
            *("    " * (len(headers) - 1) + line for line in body),
        ]
        return "\n".join(lines).replace("'", '"') + "\n"
