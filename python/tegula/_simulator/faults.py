"""Places in the user's source, and what goes wrong at them."""

import functools

from tegula._errors import SourceLine
from tegula._ir.core import source_line
from tegula._mlir import ir


class Site:
    """Where an instruction comes from. Few are ever asked, so the location is read late."""

    def __init__(self, location: ir.Location, instruction: str) -> None:
        self._location = location
        self.instruction = instruction

    @functools.cached_property
    def line(self) -> SourceLine | None:
        return source_line(self._location)

    @functools.cached_property
    def buffer(self) -> str:
        """The quoted name, for use in a sentence."""
        name = self._location.name_str if self._location.is_a_name() else ""
        return f"'{name}'" if name else "an unnamed buffer"

    @property
    def subject(self) -> str:
        """What the instruction touches on the chip. Tensor cores are named after their result."""
        has_operands = self.instruction in ("wgmma", "tcgen05.mma", "tcgen05.cp")
        return f"an operand for {self.buffer}" if has_operands else self.buffer

    def annotate(self, message: str) -> str:
        return self.line.annotate(message) if self.line else message


class Fault(Exception):
    """An error of the running instruction, unless it names another `site`."""

    def __init__(self, message: str, *notes: tuple[Site, str], site: Site | None = None) -> None:
        super().__init__(message)
        self.notes, self.site = notes, site
        #: The threads at fault, if the message does not name them.
        self.culprits = ""

    def describe(self, running: Site | None) -> str:
        site = self.site or running
        head = site.annotate(str(self)) if site else str(self)
        return "\n".join([head, *(other.annotate(note) for other, note in self.notes)])


def unsupported(what: str) -> Fault:
    return Fault(f"the simulator does not know {what}; run this kernel on a GPU")
