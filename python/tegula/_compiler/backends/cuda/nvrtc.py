"""NVRTC, which compiles CUDA C++ to PTX. It is an optional dependency."""

import contextlib
import functools
import hashlib
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tegula._compiler import cache
from tegula._compiler.backends.cuda import toolkit
from tegula._errors import CompileError

#: Headers of the host's library that device code often includes. NVRTC has none of them, but it or
#: the prelude declares what device code can use of them.
_EMPTY_HEADERS = (
    *("assert.h", "cassert", "cmath", "cstddef", "cstdint", "cstdio", "cuda.h", "cuda_runtime.h"),
    *("math.h", "stddef.h", "stdint.h", "stdio.h"),
)
_INCLUDE = re.compile(r"#\s*include\s*(\S+)")
_MISSING = "C++ in a kernel needs NVRTC; install it with: pip install 'tegula[cpp]'"


@functools.cache
def _library() -> tuple[Any, tuple[int, ...]]:
    from cuda.bindings import nvrtc
    from cuda.pathfinder import DynamicLibNotFoundError

    try:
        return nvrtc, tuple(nvrtc.nvrtcVersion()[1:])
    except (DynamicLibNotFoundError, RuntimeError) as error:
        raise CompileError(_MISSING) from error


@functools.cache
def _header_directory() -> Path:
    """That of NVRTC's own generation of CUDA, as it cannot read the headers of a later one."""
    major, wheels = _library()[1][0], importlib.util.find_spec("nvidia")
    # A toolkit and CUDA 13's wheels keep it beside ptxas, and CUDA 12's in a package of its own.
    directories = [Path(toolkit.find_ptxas()).resolve().parent.parent / "include"]
    for root in (wheels and wheels.submodule_search_locations) or ():
        directories.append(Path(root, "cuda_runtime", "include"))
    for directory in directories:
        with contextlib.suppress(OSError):
            header = (directory / "cuda_runtime_api.h").read_bytes()
            if re.search(rb"#define CUDART_VERSION +%d\d{3}\b" % major, header):
                return directory
    raise CompileError(f"{_MISSING}; the headers of CUDA {major} are not in {directories[0]}")


def _run(source: str, flags: Sequence[str]) -> str:
    nvrtc, names = _library()[0], [name.encode() for name in _EMPTY_HEADERS]
    text = source.encode(errors="replace")
    _, program = nvrtc.nvrtcCreateProgram(text, b"kernel", len(names), [b""] * len(names), names)

    def fetch(what: str) -> str:
        buffer = b" " * getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1]
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.rstrip(b"\0").decode(errors="replace")

    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [x.encode() for x in flags])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(fetch("ProgramLog").strip())
        return fetch("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _reads_own_files(source: str, flags: Sequence[str]) -> bool:
    """Whether it may include a file that can change while the text and NVRTC stay the same."""
    names = (name.strip('<>"') for name in _INCLUDE.findall(source))
    ours = (name in _EMPTY_HEADERS or (_header_directory() / name).is_file() for name in names)
    is_absolute = any(name[1:].startswith(("/", ".")) for name in _INCLUDE.findall(source))
    return is_absolute or not all(ours) or any(flag.startswith("-I") for flag in flags)


def compile_to_ptx(source: str, chip: str, flags: Sequence[str]) -> str:
    """A `CompileError` has NVRTC's own messages."""
    version, is_cached = _library()[1], cache.is_enabled() and not _reads_own_files(source, flags)
    flags = [
        f"--gpu-architecture={chip.replace('sm_', 'compute_')}",
        "--disable-warnings",
        *flags,
        f"-I{_header_directory()}",
    ]
    key = hashlib.sha256(repr(("nvrtc", version, flags, source)).encode()).hexdigest()
    if is_cached and (entry := cache.load(key)):
        return entry[1].decode()
    ptx = _run(source, flags)
    if is_cached:
        cache.store(key, {"title": f"C++ for {chip}"}, ptx.encode())
    return ptx
