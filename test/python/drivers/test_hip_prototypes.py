"""The launcher's calls against HIP's header, wherever one is installed."""

import importlib.util
import os
import re
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

import pytest

from tegula._drivers import hip_driver

TYPES = {
    **dict.fromkeys(("hipError_t", "int"), c_int),
    **dict.fromkeys(("hipModule_t", "hipFunction_t", "hipStream_t"), c_void_p),
    **dict.fromkeys(("constvoid*", "void**"), c_void_p),
    **dict.fromkeys(("hipModule_t*", "hipFunction_t*"), POINTER(c_void_p)),
    "constchar*": c_char_p,
    "int*": POINTER(c_int),
    "size_t": c_size_t,
    "unsignedint": c_uint,
}


@pytest.fixture(scope="module")
def header():
    roots = [os.environ.get("HIP_PATH", "/opt/rocm"), "/usr"]
    if triton := importlib.util.find_spec("triton"):
        roots.append(Path(triton.origin).parent / "backends/amd")
    for root in roots:
        if (path := Path(root, "include/hip/hip_runtime_api.h")).exists():
            return re.sub(r"/\*.*?\*/", "", path.read_text(errors="replace"), flags=re.S)
    pytest.skip("needs HIP's headers, in HIP_PATH or from Triton")


def test_every_call_has_the_headers_types(header):
    declared = {}
    for name in hip_driver.PROTOTYPES:
        if found := re.search(rf"^(hipError_t|const char ?\*)\s*{name}\(([^)]*)\);", header, re.M):
            parameters = [re.sub(r"\w+$", "", each) for each in found[2].split(",")]
            spelled = ["".join(each.split()) for each in (found[1], *filter(None, parameters))]
            declared[name] = tuple(TYPES[each] for each in spelled)
    # Headers before ROCm 5.5 lack this one.
    assert hip_driver.PROTOTYPES.keys() - declared.keys() <= {"hipModuleLaunchCooperativeKernel"}
    assert declared == {name: hip_driver.PROTOTYPES[name] for name in declared}
