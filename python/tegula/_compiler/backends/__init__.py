"""What differs between vendors, from LLVM's output to a file that can be loaded."""

from tegula._compiler import targets
from tegula._compiler.backends import cpu, cuda, elf, hip
from tegula._compiler.backends.cuda import line_table, toolkit
from tegula._compiler.backends.hip import linker
from tegula._compiler.backends.interface import Backend

#: The files whose code shapes a binary.
SOURCES = [str(each.__file__) for each in (cpu, cuda, elf, hip, line_table, linker, toolkit)]


def backend_for(chip: str) -> Backend:
    if chip == "cpu":
        return cpu
    return hip if targets.is_amd(chip) else cuda


def find_library(name: str) -> str:
    """The bitcode of a math library that the code generator asks for. Empty if it is missing."""
    return toolkit.find_libdevice() if name == "libdevice" else hip.find_library(name)
