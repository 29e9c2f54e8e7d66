"""The calls of the driver through ctypes, against cuda.h and against cuda-bindings."""

import os
import re
import subprocess
import sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

from cuda.bindings import driver as bindings

from drivers import c_driver
from tegula._drivers import libcuda

TYPES = {
    **dict.fromkeys(("CUcontext", "CUmodule", "CUfunction", "CUstream"), c_void_p),
    **dict.fromkeys(("void*", "void**"), c_void_p),
    **dict.fromkeys(("unsignedint", "cuuint32_t"), c_uint),
    **dict.fromkeys(("int", "CUdevice", *libcuda.CONSTANTS), c_int),
    "size_t": c_size_t,
    "unsignedchar": c_ubyte,
    "CUdeviceptr": c_uint64,
    "char*": c_char_p,
    "int*": POINTER(c_int),
    "cuuint32_t*": POINTER(c_uint),
    "cuuint64_t*": POINTER(c_uint64),
    "CUlaunchConfig*": POINTER(libcuda.LaunchConfig),
    "CUtensorMap": libcuda.TensorMap,
}


def test_every_function_has_the_headers_symbol_and_types():
    header = c_driver.header().read_text(errors="replace")
    for symbol, (result, *parameters) in libcuda.PROTOTYPES.items():
        name = symbol.removesuffix("_v2")
        assert symbol == [*re.findall(rf"#define {name} +(\w+_v\d)\n", header), name][0]
        declared = re.search(rf"CUresult CUDAAPI {name}\(([^)]*)\);", header)[1].split(",")
        spelled = [re.sub(r"\bconst\b|\w+$|\s", "", each) for each in declared]
        if result:
            assert TYPES[spelled.pop(0).removesuffix("*")] is result, name
        assert list(map(TYPES.get, spelled)) == parameters, name


def test_every_constant_has_its_value_and_the_others_come_from_the_bindings():
    ours = libcuda.Bindings(None)
    for name, (prefix, members) in libcuda.CONSTANTS.items():
        theirs = getattr(bindings, name).__members__
        assert {prefix + member for member in members} <= theirs.keys()
        for member, value in theirs.items():
            assert getattr(getattr(ours, name), member) == value
    assert ours.cuDeviceGetName is bindings.cuDeviceGetName


ENCODING = """
import ctypes
import sys

import tegula
from tegula._launch import cuda
from tegula._drivers import cuda_driver
from tegula._launch.plan import TensorMap

MAPS = [
    TensorMap(2**40, 2, (2**31 - 1, 96, 64), (2**35, 64, 1), (1, 8, 64), 128),
    TensorMap(4096, 8, (48,), (1,), (16,), 0),
    TensorMap(4096, 2, (8, 64), (64, 1), (8, 64), 64, floats="bf16"),
    TensorMap(4096, 1, (2, 9, 7, 64), (4032, 448, 64, 1), (128, 32), 32, (-1, -2, 2)),
]


def encode_all():
    return [ctypes.string_at(encoded.getPtr(), 128) for encoded in list(map(cuda._encode, MAPS))]


ours = encode_all()
launch = {"cluster": [2, 3, 5], "threads": 100, "shared_bytes": 4000}
assert cuda.CudaProgram._resident_in_clusters(None, launch, 1) == 30 * 4130
assert cuda_driver.capability_of(0) == 90
tegula._compiler.backends.cuda.toolkit.find_ptxas()
assert not {"cuda", "numpy", "torch"} & sys.modules.keys()

from cuda.bindings import driver as bindings

cuda_driver._load = lambda: bindings
assert ours == encode_all() and len(set(ours)) == len(MAPS)
"""


def test_the_driver_is_asked_as_by_the_bindings_which_stay_unloaded(tmp_path):
    c_driver.build(tmp_path)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    command = [sys.executable, "-c", ENCODING]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
