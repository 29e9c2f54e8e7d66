import functools
import gc
import os
import re
import zlib
from pathlib import Path

import pytest
import torch

from drivers import c_driver
from support import GPU_TARGETS, Target
from tegula import CompileError

# MLIR is built without assertions, so only the verifier shows a pass that breaks the IR.
os.environ["TEGULA_VERIFY"] = "1"
torch.set_num_threads(1)


_KERNELS = Path(__file__).parents[2] / "build" / "test-kernels"
_SHARE_KERNELS = ("compiler", "fuzz", "inductor", "language", "mlir", "ops", "simulator")


@functools.cache
def _replaces_code(path):
    return bool(re.search(r"monkeypatch\.set|TEGULA_CACHE", path.read_text(encoding="utf-8")))


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path_factory, monkeypatch):
    # A kernel's key covers the compiler, so the tests that only want its results can share it
    # between runs. Any other test may count on an empty cache, or replace a part of the compiler.
    is_shared = request.path.parent.name in _SHARE_KERNELS and not _replaces_code(request.path)
    cache = _KERNELS if is_shared else tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(cache))
    if is_shared:
        monkeypatch.setenv("TEGULA_CACHE_MAX_MB", "4096")
    monkeypatch.delenv("TEGULA_TARGET", raising=False)
    torch.manual_seed(zlib.crc32(request.node.name.encode()))


def pytest_collection_finish():
    """Or a quarter of the time goes into walking torch and the list of tests for garbage."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000, 10, 20)


def pytest_addoption(parser):
    explanation = "the chip for the fixtures `target` and `gpu_target`; may be repeated"
    parser.addoption("--target", action="append", help=explanation)


_AMD = ("gfx942", "gfx950")
#: sm_89 shares its code with sm_80, so only `gpu_target` adds it.
_CHIPS = {
    "target": ("cpu", "sm_80", "sm_90a", "sm_100a", *_AMD),
    "gpu_target": (*GPU_TARGETS, "sm_100a", *_AMD),
}
#: Each of these shares most of its code with a chip above, so they take the tests in turn.
_IN_TURN = ("sm_75", "sm_103a", "sm_120", "gfx90a")
_BEYOND_WEBGPU = re.compile(
    "which webgpu does not have|no 64-bit types|bytes of shared memory|largest binding|no SPIR-V"
)
_MULTIPLIES = re.compile(r"T\.gemm|matmul|attention|ops\.(conv2d|int4|mhc|mla)|fuzz")


@functools.cache
def _default_chips(fixture, path):
    """sm_100a differs from sm_90a in its gemms, so `target` leaves it out of a file without any."""
    if fixture == "gpu_target" or _MULTIPLIES.search(path.read_text(encoding="utf-8")):
        return _CHIPS[fixture]
    return [chip for chip in _CHIPS[fixture] if chip != "sm_100a"]


def _takes_webgpu(test):
    """A third of the language's tests, and the random programs."""
    is_chosen = test.path.parent.name == "language" and zlib.crc32(test.name.encode()) % 3 == 0
    return is_chosen or test.name == "test_a_seeded_program"


def pytest_generate_tests(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    listed = {name for mark in marks for name in re.findall(r"\w+", str(mark.args[0]))}
    path = metafunc.definition.path
    for fixture in (_CHIPS.keys() & metafunc.fixturenames) - listed:
        turn = zlib.crc32(metafunc.definition.name.encode()) % len(_IN_TURN)
        usual = [*_default_chips(fixture, path), _IN_TURN[turn]]
        if fixture == "target" and _takes_webgpu(metafunc.definition):
            usual.append("webgpu")
        chips = metafunc.config.getoption("target") or usual
        if fixture == "gpu_target":
            chips = [chip for chip in chips if chip != "cpu"]
        metafunc.parametrize(fixture, chips, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test of something that WebGPU lacks ends at the refusal, which has tests of its own."""
    try:
        return (yield)
    except (CompileError, ValueError) as error:
        is_webgpu = Target("webgpu") in map(item.funcargs.get, _CHIPS)
        if is_webgpu and (limit := _BEYOND_WEBGPU.search(str(error))):
            pytest.skip(limit[0])
        raise


@pytest.fixture
def target(request):
    return Target(request.param)


@pytest.fixture
def gpu_target(request):
    return Target(request.param)


@pytest.fixture(scope="session")
def cuda_library(tmp_path_factory):
    return c_driver.build(tmp_path_factory.mktemp("cuda"))


@pytest.fixture
def cuda(cuda_library, tmp_path, monkeypatch):
    """The stand-in for the CUDA driver, in the real one's place."""
    with c_driver.installed(cuda_library, tmp_path / "log", monkeypatch) as stand_in:
        yield stand_in


@pytest.fixture
def dirty(monkeypatch):
    """What the native launcher allocates, which starts as ones."""
    made = []

    def allocate(shape, strides, dtype):
        made.append(torch.ones(shape, dtype=dtype))
        return made[-1]

    monkeypatch.setattr(torch._C._dynamo.guards, "_empty_strided_cpu", allocate)
    return made


@pytest.fixture
def fresh_compiler(monkeypatch, tmp_path_factory):
    """torch's caches know an operator by its name alone, and would outlive a change to it."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    torch.compiler.reset()
