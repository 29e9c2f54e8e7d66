"""The `tegula` command."""

import argparse
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tegula._compiler import cache, targets
from tegula._compiler.backends import hip, metal
from tegula._compiler.backends.cuda import toolkit
from tegula._drivers import cuda_driver, hip_driver, webgpu_driver
from tegula._export import source
from tegula._ir.core import native
from tegula._tools import run
from tegula._version import __version__, why_too_old

_PACKAGES = {
    "torch": "ops, timing, tuning and outputs on a GPU need it",
    "nvidia-cuda-nvrtc": "C++ in a kernel needs it, or a CUDA toolkit",
    "distributed": "tuning on a Dask cluster needs it",
}


class _Finding(NamedTuple):
    subject: str
    text: str
    #: "missing" is for what Tegula can do without, and "broken" for what it cannot.
    state: str = "found"


def _size(count: int) -> str:
    return f"{count / 2**20:.1f} MB" if count >= 2**20 else f"{count / 2**10:.1f} kB"


def _usage() -> str:
    sizes = [file.size for file in cache.files()]
    files = f"{len(sizes)} file{'s' * (len(sizes) != 1)}"
    return f"{cache.directory()}: {files}, {_size(sum(sizes))} of {_size(cache.cap_bytes())}"


def _processor() -> Iterator[_Finding]:
    yield _Finding("CPU", f"{native.describe_host().split()[0]}, {os.cpu_count()} cores")


def _amd_gpus() -> Iterator[_Finding]:
    import torch

    hip_driver.api()
    yield _Finding("driver", f"HIP {torch.version.hip}, from torch")
    for device in range(torch.cuda.device_count()):
        if reason := targets.why_unsupported(device):
            yield _Finding(f"cuda:{device}", reason, "missing")
        else:
            yield _Finding(f"cuda:{device}", hip_driver.describe(device))


def _gpus() -> Iterator[_Finding]:
    if not hip_driver.why_absent():
        yield from _amd_gpus()
        return
    if reason := cuda_driver.why_absent():
        yield _Finding("GPU", f"{reason}; kernels for one still compile and simulate", "missing")
        return
    supported = f"supports CUDA {cuda_driver.release(cuda_driver.version())}"
    if cuda_driver.version() < cuda_driver.NEEDED_VERSION:
        needed = cuda_driver.release(cuda_driver.NEEDED_VERSION)
        yield _Finding("driver", f"{supported}; install one for CUDA {needed}", "broken")
    elif cuda_driver.version() < cuda_driver.ASSEMBLER_VERSION:
        yield _Finding("driver", f"{supported}, so it assembles each kernel's PTX itself")
    else:
        yield _Finding("driver", supported)
    for device in range(cuda_driver.check(cuda_driver.api().cuDeviceGetCount())):
        if reason := targets.why_unsupported(device):
            yield _Finding(f"cuda:{device}", reason, "missing")
        else:
            chip = targets.chip_of_nvidia_gpu(cuda_driver.capability_of(device), device)
            card = cuda_driver.describe(device)
            yield _Finding(f"cuda:{device}", f"{card}, compiled for as {chip}")


def _assembler() -> Iterator[_Finding]:
    path = toolkit.find_ptxas()
    banner = subprocess.run([path, "--version"], capture_output=True, text=True, check=True).stdout
    yield _Finding("ptxas", " ".join([*re.findall(r"\bV([\d.]+)", banner), "at", path]))
    if path := toolkit.find_libdevice():
        yield _Finding("libdevice", path)
    else:
        yield _Finding("libdevice", "math on a GPU needs it: pip install nvidia-nvvm", "broken")


def _amd_libraries() -> Iterator[_Finding]:
    for name in hip.MATH_LIBRARIES:
        if path := hip.find_library(name):
            yield _Finding(name, path)
        else:
            advice = "kernels for AMD may need it: build Tegula with rocm-device-libs installed"
            yield _Finding(name, advice, "missing")


def _portable() -> Iterator[_Finding]:
    try:
        device = webgpu_driver.device_for()
    except RuntimeError as error:
        yield _Finding("WebGPU", str(error), "missing")
    else:
        shared = _size(device.limits["max-compute-workgroup-storage-size"])
        limits = f"{shared} of shared memory, {_size(device.largest_binding)} in a binding"
        yield _Finding("WebGPU", f"{device.description}: {limits}")
    if path := metal.find_translator():
        yield _Finding("spirv-cross", path)
    else:
        yield _Finding("spirv-cross", "the target 'metal' needs it on the PATH", "missing")


def _extras() -> Iterator[_Finding]:
    if path := toolkit.find_program("nvdisasm"):
        yield _Finding("nvdisasm", path)
    else:
        advice = "show_sass needs it: pip install nvidia-cuda-nvdisasm"
        yield _Finding("nvdisasm", advice, "missing")
    for name, purpose in _PACKAGES.items():
        try:
            version = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            yield _Finding(name, f"{purpose}: pip install {name}", "missing")
        else:
            reason = why_too_old(version) if name == "torch" else None
            yield _Finding(name, reason, "broken") if reason else _Finding(name, version)


def _cache() -> Iterator[_Finding]:
    root = cache.directory().absolute()
    nearest = next(path for path in (root, *root.parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        yield _Finding("cache", f"{root} cannot be written; set TEGULA_CACHE_DIR", "missing")
    elif not all(cache.is_trusted(file.path.stat()) for file in cache.files()):
        yield _Finding("cache", f"{_usage()}; those that others could write are ignored")
    else:
        yield _Finding("cache", _usage())


def _target() -> Iterator[_Finding]:
    yield _Finding("target", f"'auto' is {targets.resolve('auto')}")


_SURVEYS: dict[str, Callable[[], Iterator[_Finding]]] = {
    "CPU": _processor,
    "driver": _gpus,
    "ptxas": _assembler,
    "ocml": _amd_libraries,
    "WebGPU": _portable,
    "extras": _extras,
    "cache": _cache,
    "target": _target,
}


def _doctor() -> int:
    findings = [_Finding("tegula", f"{__version__} on Python {platform.python_version()}")]
    for subject, survey in _SURVEYS.items():
        try:
            findings.extend(survey())
        except Exception as error:
            findings.append(_Finding(subject, str(error), "broken"))
    for subject, text, state in findings:
        print(f"{state:<8} {subject:<12} {text}")
    return int(any(finding.state == "broken" for finding in findings))


def _list_cache() -> int:
    for last_used, size, path in reversed(cache.files()):
        entry = cache.peek(path.name)
        title = entry[0]["title"] if entry else "(unusable)"
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(last_used))
        print(f"{path.name[:12]}  {when}  {_size(size):>9}  {title}")
    print(_usage())
    return 0


def _clear_cache() -> int:
    files = cache.files()
    kept = [file for file in files if not cache.remove(file)]
    print(f"removed {len(files) - len(kept)} of {len(files)} files from {cache.directory()}")
    return int(bool(kept))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("tegula", description="Tegula, a GPU tile compiler on MLIR.")
    parser.add_argument("--version", action="version", version=f"tegula {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="report what this machine has, and what it lacks")
    on_cache = commands.add_parser("cache", help="list or clear the cached kernels and tunings")
    on_cache.add_argument("action", choices=["list", "clear"], nargs="?", default="list")
    on_export = commands.add_parser("export", help="write a saved kernel as a C header and source")
    on_export.add_argument("saved", metavar="SAVED", help="a file from kernel.save")
    on_export.add_argument("--c", metavar="DIR", required=True, help="the folder to write them to")
    on_export.add_argument("--name", help="what their names start with; by default the kernel's")
    on_run = commands.add_parser(
        "run", help="run a command in which `import tilelang` gives Tegula"
    )
    on_run.add_argument(
        "--tf32", action="store_true", help="let T.gemm truncate float32 to TF32, as TileLang does"
    )
    on_run.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND...")
    chosen = parser.parse_args(arguments)
    if chosen.command == "run":
        words = chosen.words[chosen.words[:1] == ["--"] :]
        if not words:
            on_run.error("name a command, as in: tegula run python train.py")
        return run.become(words, chosen.tf32)
    if chosen.command == "doctor":
        return _doctor()
    try:
        if chosen.command == "export":
            print(*source.export(chosen.saved, chosen.c, chosen.name), sep="\n")
            return 0
        return _clear_cache() if chosen.action == "clear" else _list_cache()
    except (ValueError, OSError) as error:
        print(f"tegula: {error}", file=sys.stderr)
        return 1
