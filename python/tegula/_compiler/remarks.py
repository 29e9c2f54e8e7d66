"""The compiler's decisions, in a form that programs can read."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from tegula._ir.core import source_line
from tegula._mlir import ir


@dataclasses.dataclass(frozen=True)
class Remark:
    """One decision. Its name and its fields are stable, and its message may be reworded."""

    file: str
    line: int
    message: str
    #: Such as "transfer" or "not-persistent". A kernel that Tegula 0.1 saved has only messages.
    name: str = ""
    #: "passed", "missed" or "analysis".
    kind: str = ""
    fields: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)


def remarks_from(recorded: Iterable[tuple[ir.Location, str]]) -> list[Remark]:
    """Unrolled code repeats a decision at one line, which then counts once."""
    placed = dict.fromkeys((source_line(location), text) for location, text in recorded)
    return [Remark(at.file, at.line, **json.loads(text)) for at, text in placed if at]
