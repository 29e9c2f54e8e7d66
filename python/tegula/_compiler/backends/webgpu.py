"""WebGPU, whose device compiles the WGSL itself when a kernel is loaded."""

from pathlib import Path

from tegula._compiler.backends import wgsl
from tegula._compiler.backends.interface import MachineCode

ASSEMBLY_STAGE = "wgsl"
BINARY_STAGE: str | None = "spirv"
TAKES_OBJECT = True
_MAGIC, _FUNCTION_END = bytes.fromhex("03022307"), bytes.fromhex("38000100")


def toolchain() -> object:
    return None


def is_module(code: bytes) -> bool:
    return code.startswith(_MAGIC) and code.endswith(_FUNCTION_END) and len(code) % 4 == 0


def finish(
    code: bytes, chip: str, register_usage_level: int | None, dump_directory: str
) -> MachineCode:
    if dump_directory:
        Path(dump_directory, "kernel.spv").write_bytes(code)
    return MachineCode(code, wgsl.translate(code))
