"""Which variants can still be made of IR that was given in part lowered, or with fused ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tegula._ir.core import native

if TYPE_CHECKING:
    from tegula._compiler.pipeline import Request

#: The switches that Tegula sets by itself: the pass that reads each, and what it is for.
_LATE_SWITCHES = {
    "disable_block_reordering": ("tile-lower-block-order", "take back its order of blocks"),
    "disable_persistence": ("tile-persist", "simulate only some of its blocks"),
    "overlap_was_slow": ("tile-overlap", "take back its overlap"),
    "profile": ("tile-instrument", "be profiled"),
    "recompute_addresses": ("convert-tile-to-nvvm", "recompute its addresses"),
    "split_grid": ("tile-lower-block-order", "launch a grid that is so long"),
}


def obstacle_to(request: Request, names: Sequence[str] = ()) -> str | None:
    """`names` are those of the parameters."""

    def listing(positions: Sequence[int]) -> str:
        return " and ".join(f"'{names[n]}'" if names else f"argument {n}" for n in positions)

    if request.forbids_overlap and request.aliased:
        return (
            f"{listing(request.aliased)} overlap, and the ops of '{request.name}' were fused for "
            "distinct memrefs; pass a copy"
        )
    if not (origin := request.origin) or not origin.passes_done:
        return None
    flags = native.pipeline_passes(origin.chip)
    lowered = f"the IR of '{request.name}' is past {flags[origin.passes_done - 1]}"
    advice = "compile it from the IR before the passes"
    if request.chip != origin.chip:
        return f"{lowered} for {origin.chip}, and cannot go to {request.chip}; {advice}"
    if unaligned := [n for n in origin.aligned if n not in request.aligned]:
        return (
            f"{listing(unaligned[:1])} is empty or not aligned to 16 bytes, and {lowered}, which "
            f"relied on tile.aligned; {advice}"
        )
    if not set(request.aliased) <= set(origin.aliased):
        return f"{listing(request.aliased)} overlap, and {lowered} without tile.aliased; {advice}"
    for switch in sorted(set(request.switches) - set(origin.switches)):
        reader, purpose = _LATE_SWITCHES.get(switch, (None, f"take the option {switch}"))
        is_idle = switch == "disable_persistence" and "persistent" not in request.traced
        if reader not in flags[origin.passes_done :] and not is_idle:
            return f"{lowered}, so it cannot {purpose}; {advice}"
    return None
