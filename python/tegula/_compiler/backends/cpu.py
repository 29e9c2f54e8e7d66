"""The host's processor, for which LLVM's object file is loaded as it is."""

from tegula._compiler.backends.interface import MachineCode
from tegula._ir.core import native

ASSEMBLY_STAGE = "asm"
BINARY_STAGE: str | None = None
TAKES_OBJECT = True


def toolchain() -> object:
    return native.describe_host()


def finish(
    code: bytes, chip: str, register_usage_level: int | None, dump_directory: str
) -> MachineCode:
    return MachineCode(code)
