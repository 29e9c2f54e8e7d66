"""The compiler's table of chips. Code asks a chip what it has, and never for its name."""

from typing import Any, NamedTuple

from tegula._ir.core import native


class MatrixInstruction(NamedTuple):
    #: "warp", "warpgroup", "tmem" or "wave".
    engine: str
    #: Formats as PTX spells them, such as "tf32" and "e4m3", or with "fnuz" after that.
    operands: str
    sums: str
    #: M, N and K. Any multiple of N up to `widest` will do in its place.
    shape: tuple[int, int, int]
    widest: int
    is_scaled: bool


class Chip(NamedTuple):
    """include/tile/Target/Chip.h explains the columns and the features."""

    name: str
    #: "cpu", "nvidia", "amd" or "spirv".
    vendor: str
    version: int
    is_portable: bool
    is_default: bool
    features: frozenset[str]
    instructions: tuple[MatrixInstruction, ...]
    processors: int
    shared_bytes: int
    shared_banks: int
    tensor_memory_columns: int
    warp_size: int

    def has(self, feature: str) -> bool:
        if feature not in _FEATURES:
            raise KeyError(f"no chip has the feature {feature!r}")
        return feature in self.features

    def multiplies(self, operands: str) -> bool:
        """Whether it has a matrix instruction for that format."""
        return any(x.operands == operands and not x.is_scaled for x in self.instructions)

    def occupancy(
        self, threads: int, registers: int, shared_bytes: int, barriers: int, columns: int = 0
    ) -> tuple[int, str]:
        """How many such blocks a processor holds, and a sentence that says what limits them."""
        return native.occupancy(self.name, threads, registers, shared_bytes, barriers, columns)


def _chip(row: dict[str, Any]) -> Chip:
    row["features"] = frozenset(row["features"])
    row["instructions"] = tuple(MatrixInstruction(**each) for each in row["instructions"])
    return Chip(**row)


#: By name. Each vendor's are in the order of their versions.
CHIPS = {row["name"]: _chip(row) for row in native.chips()}
_FEATURES = frozenset().union(*(chip.features for chip in CHIPS.values()))


def made_by(vendor: str) -> list[Chip]:
    return [chip for chip in CHIPS.values() if chip.vendor == vendor]


def default_of(vendor: str) -> Chip:
    """The chip that the vendor's name means on a machine with no GPU."""
    return next(chip for chip in made_by(vendor) if chip.is_default)


def first_with(feature: str) -> Chip:
    return next(chip for chip in CHIPS.values() if chip.has(feature))
