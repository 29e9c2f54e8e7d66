"""AMD's chips: objects, and the code objects that are linked from them."""

from pathlib import Path

from tegula._compiler.backends.hip import linker
from tegula._compiler.backends.interface import MachineCode, stamp
from tegula._ir.core import LIBRARY

ASSEMBLY_STAGE = "amdgcn"
BINARY_STAGE: str | None = "hsaco"
TAKES_OBJECT = True
MATH_LIBRARIES = ("ocml", "ockl")


def find_library(name: str) -> str:
    """The bitcode of one of `MATH_LIBRARIES`. Empty if it is missing."""
    path = Path(LIBRARY).parent / "amdgcn" / f"{name}.bc"
    return str(path) if path.exists() else ""


def toolchain() -> object:
    return stamp(*map(find_library, MATH_LIBRARIES))


def finish(
    code: bytes, chip: str, register_usage_level: int | None, dump_directory: str
) -> MachineCode:
    return MachineCode(linker.link(code))
