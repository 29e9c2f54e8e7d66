"""What the simulator takes from the table of chips. Its instructions follow the manuals."""

from typing import NamedTuple

from tegula._compiler import chips as table
from tegula._simulator.lanes import WAVE


class Chip(NamedTuple):
    name: str
    #: The lanes of a warp, or of a wave.
    warp_size: int
    #: The most that a GPU has: processors, and bytes and banks of shared memory in each.
    processors: int
    shared_bytes: int
    shared_banks: int
    features: frozenset[str]

    @property
    def is_amd(self) -> bool:
        return self.warp_size == WAVE


def _roomiest(name: str, chips: list[table.Chip]) -> Chip:
    return Chip(
        name,
        chips[0].warp_size,
        max(chip.processors for chip in chips),
        max(chip.shared_bytes for chip in chips),
        max(chip.shared_banks for chip in chips),
        frozenset().union(*(chip.features for chip in chips)),
    )


#: PTX may run on a later and larger chip than the one that it was made for.
NVIDIA = _roomiest("NVIDIA chips", table.made_by("nvidia"))
_AMD = {chip.name: _roomiest(chip.name, [chip]) for chip in table.made_by("amd")}


def chip_named(target: str) -> Chip:
    return _AMD.get(target, NVIDIA)
