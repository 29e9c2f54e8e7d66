"""What the pipeline needs of each vendor's back end."""

import os
from typing import NamedTuple, Protocol


class MachineCode(NamedTuple):
    #: What a launch loads.
    binary: bytes
    #: The text that it was assembled from, and what the assembler said, if there was one.
    assembly: str = ""
    assembler_log: str = ""


class Backend(Protocol):
    #: The keys of `kernel.asm` for the assembly, and for the binary if that is shown.
    ASSEMBLY_STAGE: str
    BINARY_STAGE: str | None
    #: Whether `finish` takes an object file from LLVM, and not assembly.
    TAKES_OBJECT: bool

    def toolchain(self) -> object:
        """Its `repr` changes whenever the same IR may give other code."""

    def finish(
        self, code: bytes, chip: str, register_usage_level: int | None, dump_directory: str
    ) -> MachineCode:
        """Makes what can be loaded of LLVM's output."""


def stamp(*paths: str) -> list[tuple[int, int]]:
    """Changes whenever one of the files is rebuilt or installed again."""
    return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, filter(None, paths))]
