"""Builds what `tegula export` writes, and calls it through ctypes."""

import ctypes
import re
import subprocess

import torch

from drivers import c_driver
from tegula._tools.cli import main

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
_TYPES = {"CUdeviceptr": "uint64", "CUstream": "uint64"}


class RefusedError(Exception):
    pass


def compile_c(*arguments, compiler="cc"):
    command = [compiler, *STRICT, "-isystem", c_driver.header().parent, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


class Exported:
    """It knows only what the header says."""

    def __init__(self, saved, directory, driver):
        assert main(["export", str(saved), "--c", str(directory)]) == 0
        (header,) = directory.glob("*.h")
        self.header, self._prefix, library = header.read_text(), header.stem, directory / "lib.so"
        # Arithmetic that C leaves undefined ends the process.
        checked = ["-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
        flags = ["-std=c11", "-shared", "-fPIC", *checked]
        compile_c(*flags, header.with_suffix(".c"), driver, "-o", library)
        self._library, self._handle = ctypes.CDLL(library), ctypes.c_void_p()
        listed = re.findall(r"^    (\w+) (\w+)[,)]", self.header, re.MULTILINE)
        self._types = [_TYPES.get(kind, kind.removesuffix("_t")) for kind, _ in listed]
        self.names = [name for _, name in listed[1:]]

    def _call(self, function, *arguments):
        error = self._library[f"{self._prefix}_error"]
        error.restype = ctypes.c_char_p
        status = self._library[f"{self._prefix}_{function}"](*arguments)
        assert bool(status) == bool(error())
        if status:
            raise RefusedError(error().decode())

    def load(self):
        self._call("load", ctypes.byref(self._handle))
        return self

    def unload(self):
        self._call("unload", self._handle)

    def __call__(self, *args, stream=0):
        values = [x.data_ptr() if isinstance(x, torch.Tensor) else x or 0 for x in (stream, *args)]
        typed = zip(self._types, values, strict=True)
        self._call("launch", self._handle, *(getattr(ctypes, f"c_{x}")(y) for x, y in typed))
