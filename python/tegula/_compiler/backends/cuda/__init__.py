"""NVIDIA's chips: PTX, ptxas and cubins."""

from pathlib import Path

from tegula._compiler.backends.cuda import line_table, toolkit
from tegula._compiler.backends.interface import MachineCode, stamp

ASSEMBLY_STAGE = "ptx"
BINARY_STAGE: str | None = "cubin"
TAKES_OBJECT = False


def toolchain() -> object:
    return stamp(toolkit.find_ptxas(), toolkit.find_libdevice())


def finish(
    code: bytes, chip: str, register_usage_level: int | None, dump_directory: str
) -> MachineCode:
    ptx = line_table.without_quotes(code.decode())
    if dump_directory:
        Path(dump_directory, "kernel.ptx").write_text(ptx)
    cubin, log = toolkit.assemble(ptx, chip, register_usage_level)
    return MachineCode(cubin, ptx, log)
