"""What differs between vendors, from LLVM's output to a file that can be loaded."""

from tegula._compiler import targets
from tegula._compiler.backends import cpu, cuda, elf, hip, metal, webgpu, wgsl
from tegula._compiler.backends.cuda import line_table, toolkit
from tegula._compiler.backends.hip import linker
from tegula._compiler.backends.interface import Backend

_MODULES = cpu, cuda, elf, hip, line_table, linker, metal, toolkit, webgpu, wgsl
#: The files whose code shapes a binary.
SOURCES = [str(each.__file__) for each in _MODULES]


def backend_for(chip: str) -> Backend:
    if chip == "cpu":
        return cpu
    if targets.is_spirv(chip):
        return metal if chip == "metal" else webgpu
    return hip if targets.is_amd(chip) else cuda


def find_library(name: str) -> str:
    """The bitcode of a math library that the code generator asks for. Empty if it is missing."""
    return toolkit.find_libdevice() if name == "libdevice" else hip.find_library(name)
