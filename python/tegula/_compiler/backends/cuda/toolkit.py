"""NVIDIA's assembler, disassembler and math library."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import shutil
import struct
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tegula._compiler.backends.cuda import line_table
from tegula._errors import CompileError

if TYPE_CHECKING:
    from subprocess import CompletedProcess


def _usual_directories() -> list[str]:
    """Those of the wheels, of conda, of a chosen toolkit, of the shell, and of the installer."""
    wheels = [f"{root}/nvidia/{x}" for x in ("cu13", "cuda_nvcc") for root in sys.path if root]
    chosen = filter(None, map(os.environ.get, ("CONDA_PREFIX", "CUDA_PATH", "CUDA_HOME")))
    directories = [f"{root}/bin" for root in (*wheels, *chosen)]
    return [*directories, *os.get_exec_path(), "/usr/local/cuda/bin"]


def find_program(name: str) -> str | None:
    if path := shutil.which(name, path=os.pathsep.join(_usual_directories())):
        return os.path.abspath(path)
    # It also finds a toolkit by its libraries, but is slow to import and starts a process for that.
    from cuda.pathfinder import find_nvidia_binary_utility

    return find_nvidia_binary_utility(name)


@functools.cache
def find_ptxas() -> str:
    if path := find_program("ptxas"):
        return path
    raise CompileError("ptxas was not found; install it with: pip install nvidia-cuda-nvcc")


def find_libdevice() -> str:
    """The wheels and the toolkit both keep it beside ptxas. Empty if it is missing."""
    path = Path(find_ptxas()).resolve().parent.parent / "nvvm/libdevice/libdevice.10.bc"
    return str(path) if path.exists() else ""


def is_whole(cubin: bytes) -> bool:
    """The tables of an ELF file's segments and sections come last in it."""
    if len(cubin) < 64:
        return False
    segments, sections, *entries = struct.unpack_from("<QQ6xHHHH", cubin, 32)
    ends = segments + entries[0] * entries[1], sections + entries[2] * entries[3]
    return max(ends) <= len(cubin)


def _run_ptxas(
    ptx: str, flags: Sequence[str], source: Path, cubin: Path, descriptors: Sequence[int] = ()
) -> tuple[CompletedProcess[str], bytes]:
    # It is slow to import, and a kernel from the cache needs no process.
    import subprocess

    source.write_text(ptx, encoding="utf-8")
    result = subprocess.run(
        [find_ptxas(), *flags, source.name, "-o", cubin.name],
        cwd=source.parent,
        pass_fds=descriptors,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        return result, b""
    # ptxas reports success even when a full disk has cut its output short.
    if not is_whole(binary := cubin.read_bytes()):
        raise OSError(errno.ENOSPC, "ptxas could not write all of its output")
    return result, binary


def assemble(ptx: str, chip: str, register_usage_level: int | None = None) -> tuple[bytes, str]:
    """Returns the cubin and what ptxas said about it."""
    import signal

    ptx, names = line_table.disguise(ptx)
    flags = ["-v", "--generate-line-info", f"--gpu-name={chip}"]
    if register_usage_level is not None:
        flags.append(f"--register-usage-level={register_usage_level}")
    try:
        with tempfile.TemporaryDirectory(prefix="tegula-") as directory:
            paths = Path(directory, "kernel.ptx"), Path(directory, "kernel.cubin")
            result, cubin = _run_ptxas(ptx, flags, *paths)
    except OSError:
        # The disk is full or read-only, so the files are made in memory.
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(open(os.memfd_create(x), "rb")) for x in ("ptx", "cubin")]
            descriptors = [file.fileno() for file in files]
            source, output = (Path(f"/proc/self/fd/{number}") for number in descriptors)
            result, cubin = _run_ptxas(ptx, flags, source, output, descriptors)
    if result.returncode == -signal.SIGKILL:
        raise MemoryError("ptxas was killed, as it is when the machine runs out of memory")
    if result.returncode != 0:
        raise CompileError(f"ptxas refused the kernel for {chip}:\n{result.stderr.strip()}")
    return line_table.restore(cubin, names), result.stderr


def disassemble(cubin: bytes) -> str:
    import subprocess

    # cuobjdump is no alternative: it runs nvdisasm.
    program = find_program("nvdisasm")
    if program is None:
        raise RuntimeError(
            "nvdisasm was not found; install it with: pip install nvidia-cuda-nvdisasm"
        )
    with tempfile.NamedTemporaryFile(prefix="tegula-", suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        command = [program, "--print-code", file.name]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{program} could not read the kernel:\n{result.stderr.strip()}")
    return result.stdout


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int
    barriers: int


def usage_in(log: str) -> dict[str, Usage]:
    """Of each kernel in a log of `assemble`."""
    pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
    found = re.findall(pattern + r"(?:, used (\d+) barriers)?", log, re.DOTALL)
    return {
        name: Usage(int(registers), int(spilled), int(barriers or 0))
        for name, spilled, registers, barriers in found
    }


def warnings_in(log: str) -> list[str]:
    return [line for line in log.splitlines() if re.search(r"\(C75\d\d\)|warning", line)]
