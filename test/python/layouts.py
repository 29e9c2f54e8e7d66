"""Layouts as plain digits, with what they mean worked out from the definition alone."""

import dataclasses
import itertools
import math

import torch

from tegula._ir.core import native
from tegula.passes import Pass, find, ir

COPIES = -1


def table(shape, function):
    points = itertools.product(*map(range, shape))
    return torch.tensor([function(*point) for point in points]).reshape(shape)


def _factors(number):
    for prime in range(2, number + 1):
        while number % prime == 0:
            number //= prime
            yield prime


def _add(digits, number, coordinates):
    for dim, radix, weight in digits:
        number, value = divmod(number, radix)
        if dim != COPIES:
            coordinates[dim] += value * weight


@dataclasses.dataclass(frozen=True)
class Digits:
    """Each digit is (dim, radix, weight), and the least significant comes first."""

    shape: tuple
    registers: tuple
    threads: tuple

    @property
    def native(self):
        return native.Layout(self.registers, self.threads)

    @classmethod
    def of(cls, layout, shape):
        return cls(tuple(shape), tuple(layout.registers), tuple(layout.threads))

    def table(self):
        """For each thread, the coordinates in each of its registers, padding included."""

        def counted(digits):
            for number in range(math.prod(radix for _, radix, _ in digits)):
                _add(digits, number, coordinates := [0] * len(self.shape))
                yield coordinates

        offsets = list(counted(self.registers))
        return [
            [tuple(map(sum, zip(origin, offset, strict=True))) for offset in offsets]
            for origin in counted(self.threads)
        ]

    def elements(self):
        """The table, with None for padding."""
        real = set(itertools.product(*map(range, self.shape)))
        return [[at if at in real else None for at in row] for row in self.table()]

    def attribute(self):
        def spelt(digits):
            return ", ".join(
                f"copies({radix})" if dim == COPIES else f"d{dim}({radix}, {weight})"
                for dim, radix, weight in digits
            )

        registers, threads = spelt(self.registers), spelt(self.threads)
        return f"#tile.layout<registers = [{registers}], threads = [{threads}]>"


def draw_layout(random, shape, threads):
    """Any layout of `shape`, with copies and padding as they come."""
    radices = list(_factors(threads))
    random.shuffle(radices)
    left, owners = list(shape), []
    for radix in radices:
        dim = random.choice([COPIES, *(d for d in range(len(shape)) if left[d] > 1)] * 2 + [0])
        owners.append([dim, radix, 0])
        if dim != COPIES:
            left[dim] = -(-left[dim] // radix)
    registers = [[dim, radix, 0] for dim, rest in enumerate(left) for radix in _factors(rest)]
    random.shuffle(registers)
    digits = [digit for digit in owners + registers if digit[0] != COPIES]
    random.shuffle(digits)
    reach = [1] * len(shape)
    for digit in digits:
        digit[2] = reach[digit[0]]
        reach[digit[0]] *= digit[1]
    return Digits(tuple(shape), tuple(map(tuple, registers)), tuple(map(tuple, owners)))


def _rearranged(random, layout, lanes):
    """Lets a few digits of the registers and the lanes trade places, so that warps keep theirs."""
    registers, threads = list(layout.registers), list(layout.threads)
    random.shuffle(registers)
    counts = itertools.accumulate((radix for _, radix, _ in threads), lambda a, b: a * b)
    places = [place for place, count in enumerate(counts) if lanes % count == 0]
    for _ in range(random.randint(0, 4) if places else 0):
        place, other = random.choice(places), random.choice(places)
        fitting = [digit for digit in registers if digit[1] == threads[place][1]]
        if random.random() < 0.3:
            threads[place], threads[other] = threads[other], threads[place]
            continue
        if threads[place][0] != COPIES:
            registers.append(threads[place])
        threads[place] = random.choice([*fitting, *fitting, (COPIES, threads[place][1], 0)])
        if threads[place][0] != COPIES:
            registers.remove(threads[place])
    return Digits(layout.shape, tuple(registers), tuple(threads))


def draw_shape(random, most):
    shape = []
    for _ in range(random.randint(1, 3)):
        extents = [n for n in (1, 2, 3, 4, 5, 6, 8, 12, 16, 20, 24, 32, 48, 64, 96) if n <= most]
        shape.append(random.choice(extents + extents[-3:]))
        most //= shape[-1]
    return tuple(shape)


def draw_pair(random, lanes, most_elements=512, most_registers=48):
    """Two layouts of one tile. Unrelated ones would nearly always need shared memory."""
    while True:
        shape, threads = draw_shape(random, most_elements), lanes * random.choice([1, 1, 2, 3, 4])
        first = draw_layout(random, shape, threads)
        is_related = random.random() < 0.6
        second = (
            _rearranged(random, first, lanes) if is_related else draw_layout(random, shape, threads)
        )
        if max(each.native.num_registers for each in (first, second)) <= most_registers:
            return (first, second) if random.random() < 0.5 else (second, first)


def laying_out(**layouts):
    """A pass that gives the fragments of these names their layouts, before any is inferred."""

    def lay_out(module):
        for alloc in find(module, "tile.alloc"):
            if layout := layouts.get(alloc.attributes["name"].value):
                text = f"{str(alloc.result.type)[:-1]}, {layout.attribute()}>"
                alloc.result.set_type(ir.Type.parse(text))

    return [Pass(lay_out, before="tile-infer-layouts")]
