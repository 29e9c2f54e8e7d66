"""Runs the CUDA runtime on `stand_in.c`, with tensors that lie in the CPU's memory."""

import contextlib
import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from tegula._compiler.backends.cuda import toolkit
from tegula._drivers import cuda_driver
from tegula._launch import arrays, gpu
from tegula._launch.arguments import Binder


def header():
    path = Path(toolkit.find_ptxas()).resolve().parents[1] / "include/cuda.h"
    return path if path.exists() else pytest.skip("needs cuda.h beside ptxas")


def build(directory):
    """No search finds it, since it has no soname."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source, path = Path(__file__).with_name("stand_in.c"), directory / "libcuda.so.1"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-Wl,-Bsymbolic", f"-I{header().parent}"]
    subprocess.run(["cc", *flags, source, "-o", path], check=True)
    return path


class StandIn:
    def __init__(self, path, log):
        self.library, self.stream, self.checks = ctypes.CDLL(path), 0, 0
        self.library.log_to(bytes(log))
        self._log = log.open()
        self.status = ctypes.c_int.in_dll(self.library, "status")
        self.generation = ctypes.c_int.in_dll(self.library, "generation")
        self.release = ctypes.c_int.in_dll(self.library, "release")
        self.status.value, self.generation.value, self.release.value = 0, 9, 13000
        self.log_sizes([])

    def read(self, variable):
        return ctypes.c_int.in_dll(self.library, variable).value

    def allocate_at(self, addresses):
        (ctypes.c_uint64 * 8).in_dll(self.library, "pool")[: len(addresses)] = addresses

    def log_sizes(self, sizes):
        (ctypes.c_int * 32).in_dll(self.library, "sizes")[: len(sizes) + 1] = [*sizes, 0]

    def log_parameters_of(self, launch):
        self.log_sizes([128 if x["type"] == "tensor_map" else 8 for x in launch["parameters"]])

    def launches(self):
        """Since the last time. Each is its extents, its stream, and then its parameters."""
        lines = map(str.split, self._log.readlines())
        return [(x[0], int(x[1]), *map(bytes.fromhex, x[2:])) for x in lines]


def _forget():
    for each in vars(cuda_driver).values():
        getattr(each, "cache_clear", lambda: None)()


@contextlib.contextmanager
def installed(path, log, monkeypatch):
    """`checks` counts the calls whose arguments Python has checked."""
    fake = StandIn(path, log)
    describe, allocate, bind = arrays.describe, arrays.allocate, Binder.bind

    def count(*args):
        fake.checks += 1
        return bind(*args)

    monkeypatch.setattr(cuda_driver, "_library", lambda: fake.library)
    monkeypatch.setattr(cuda_driver, "_has_started", cuda_driver._has_started)
    monkeypatch.setattr(gpu, "_modules", {})
    monkeypatch.setattr(Binder, "bind", count)
    monkeypatch.setattr(arrays, "describe", lambda *x: describe(*x)._replace(device=0))
    monkeypatch.setattr(arrays, "allocate", lambda n, kind, _, *x: allocate(n, kind, -1, *x))
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: fake.stream, False)
    _forget()
    try:
        with cuda_driver.on_device(0):
            yield fake
    finally:
        fake._log.close()
        _forget()
