"""Exported C must ask the driver for just what the Python launcher does, byte for byte."""

import concurrent.futures
import shutil
import struct
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from export import programs
from export.exported import Exported, RefusedError, compile_c
from kernels import rotation
from support import assert_equal, can_launch, integers
from tegula._tools.cli import main

SAMPLES = Path(__file__).parents[1] / "samples"


class Both:
    def __init__(self, cuda, saved, exported):
        self._cuda, self._saved, self.c = cuda, saved, exported

    def __call__(self, *args, sizes=()):
        """Gives the plan of the first launch, the launches, and a digest of their code."""
        cuda = self._cuda
        loaded, call = tegula.load(self._saved, "cuda")._launcher.bind(args)
        cuda.log_sizes([])
        prepared = loaded.launch(call.arguments)
        if prepared:
            cuda.log_parameters_of(prepared[0].launch)
        cuda.launches()
        loaded.launch(call.arguments)
        expected = cuda.launches(), cuda.read("launched_code")
        cuda.allocate_at([each.data_ptr() for each in (*call.scratch, *dict(call.workspaces))])
        self.c(*args, *call.outputs, *sizes, stream=cuda.stream)
        assert (cuda.launches(), cuda.read("launched_code")) == expected
        assert cuda.read("allocations") == 0
        return prepared[0].launch if prepared else None, *expected


@pytest.fixture
def both(cuda, cuda_library, tmp_path):
    def export(func, chips="sm_90a", **options):
        saved = func if isinstance(func, Path) else tmp_path / "saved"
        if saved is not func:
            tegula.compile(func, target="sm_90a", **options).save(saved, chips)
        return Both(cuda, saved, Exported(saved, tmp_path / "c", cuda_library).load())

    return export


def halves(*shape, offset=0):
    return torch.empty(torch.Size(shape).numel() + offset, dtype=torch.float16)[offset:].view(shape)


def kinds_in(launch):
    return {entry["type"] for entry in launch["parameters"]}


@pytest.mark.parametrize(("generation", "has_maps"), [(8, 0), (9, 1), (10, 1), (12, 0)])
def test_each_gpu_gets_its_code_and_each_call_its_variant(cuda, both, generation, has_maps):
    cuda.generation.value, cuda.stream = generation, 2**40 + 7
    run = both(programs.gemm, ["sm_100a", "cpu", "sm_80", "sm_90a", "gfx942"])
    assert run.c.names == ["A", "B", "C", "m", "k", "n"]

    def product(m, n, k, offset=0):
        return run(halves(m, k, offset=offset), halves(k, n), torch.empty(m, n), sizes=(m, k, n))

    aligned = [product(300, 264, 72), product(1, 8, 8), product(1024, 512, 256)]
    general = [product(300, 264, 72, offset=1), product(300, 263, 72), product(5, 8, 0)]
    assert {"tensor_map" in kinds_in(launch) for launch, *_ in aligned} == {has_maps}
    assert len({code for *_, code in aligned}) == len({code for *_, code in general}) == 1
    assert aligned[0][2] != general[0][2]
    assert product(0, 8, 8)[1] == []


def test_scalars_strides_a_tensor_left_out_and_overlap(both):
    run, x, y = both(programs.affine), torch.empty(6, 200), torch.empty(6, 160)
    _, (launch,), apart = run(x[:, :160], None, y, 0.1, -3, True, sizes=(6, 160, 200))
    assert {struct.pack("<fi", 0.1, 0), struct.pack("<q", -3)} <= set(launch)
    *_, in_place = run(y, torch.empty(160), y, 2.0, 127, False, sizes=(6, 160, 160))
    *_, next_to = run(y[:3], None, y[3:], 2.0, 0, False, sizes=(3, 160, 160))
    assert next_to == apart != in_place


def test_a_long_grid_is_launched_in_parts(both):
    x, y = torch.empty(2, 140000, 4)
    _, launches, _ = both(programs.affine)(x, None, y, 1.0, 0, False, sizes=(140000, 4, 4))
    assert [int(each[0].split(",")[1]) for each in launches] == [65535, 65535, 8930]


def test_scratch_and_a_cooperative_launch(both):
    run = both(rotation())
    _, (launch,), _ = run(*torch.empty(2, 5, 32), sizes=[5])
    assert launch[0].startswith("cooperative:5,")
    with pytest.raises(RefusedError, match="all blocks to run at once"):
        run.c(1 << 40, 1 << 41, 2**20 + 1)


def test_the_workspaces_of_stream_k(both):
    run = both(programs.gemm, pass_configs={"tegula.always_stream_k": True})
    plan, *_ = run(halves(300, 512), halves(512, 64), torch.empty(300, 64), sizes=(300, 512, 64))
    assert [each["contents"] for each in plan["workspaces"]] == ["zeroed", "undefined"]


def test_packed_elements_and_a_zeroed_result(both):
    run, codes = both(programs.histogram), torch.empty(3, 16, dtype=torch.uint8)
    run(codes, sizes=(3, 16))
    counts = torch.ones(17, dtype=torch.int32)
    with pytest.raises(RefusedError, match=r"2 \* n is too much for int32"):
        run.c(codes, counts, 3, 2**30)
    assert counts.tolist() == [1] * 17
    run.c(codes, counts, 3, 16)
    assert counts.tolist() == [0] * 16 + [1]


def test_tensors_at_pointers(both):
    run, (a, b) = both(programs.doubling), torch.empty(2, 11 * 64 + 4)
    calls = [(a, b, 11), (a[1:], b, 11), (a, a, 11)]
    assert len({run(*args)[2] for args in calls}) == 3


def test_clusters(both):
    run = both(programs.in_pairs)
    run(torch.empty(6), sizes=[6])
    with pytest.raises(RefusedError, match="7 blocks along x, which are no whole clusters of 2"):
        run.c(torch.empty(7), 7)


def test_a_dependent_launch(both):
    _, (launch,), _ = both(programs.one_after_another)(*torch.empty(2, 128))
    assert launch[0].startswith("early:")


def test_a_driver_for_cuda_12_gets_the_ptx(cuda, both):
    run, tensors = both(programs.one_after_another), torch.empty(2, 128)
    *_, cubin = run(*tensors)
    cuda.release.value = 12080
    run.c.load()
    assert run(*tensors)[2] != cubin


def test_an_im2col_map(both):
    plan, *_ = both(programs.patches)(halves(2, 9, 9, 64), halves(64, 576))
    assert any("im2col" in x["value"] for x in plan["parameters"] if x["type"] == "tensor_map")


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("kernel-*.zip")), ids=lambda x: x.stem)
def test_a_file_from_an_earlier_release_builds_and_loads(cuda, both, sample):
    before = cuda.read("modules")
    exported = both(sample).c
    assert cuda.read("modules") > before
    exported.unload()
    assert cuda.read("modules") == before


def test_wrong_arguments_are_refused_by_name_and_launch_nothing(cuda, both):
    launch, (a, b, c) = both(programs.gemm).c, (1 << 40, 1 << 44, 1 << 48)
    for arguments, message in [
        ((a, b, c, -1, 8, 8), "'m' must be from 0 to 2147483647"),
        ((a, b, c, 8, 2**32 + 8, 8), "'k' must be from 0 to 2147483647"),
        ((a, 0, c, 8, 8, 8), "'B' is null, but the kernel uses"),
        ((a, b, c + 2, 8, 8, 8), "address of 'C' is no multiple of 4"),
        ((a, b, c, 2**31 - 1, 8, 2**31 - 1), "'C' would span more bytes"),
        ((a, b, c, 2**30, 8, 2**20), "too many|more blocks|m = 1073741824"),
    ]:
        with pytest.raises(RefusedError, match=message):
            launch(*arguments)
    assert cuda.launches() == []
    cuda.status.value = 700
    with pytest.raises(RefusedError, match="cuLaunchKernel reported AN_ERROR"):
        launch(a, b, c, 8, 8, 8)


def test_a_condition_on_the_sizes_is_checked_as_in_python(both):
    n = T.dynamic("n")

    @T.prim_func
    def reshaped(A: T.Tensor(n)):
        rows = T.view(A, (T.ceildiv(n, 4), 4))
        with T.Kernel(n // 4, threads=32) as row:
            rows[row, 0] = 1

    run = both(reshaped)
    run(torch.empty(8), sizes=[8])
    with pytest.raises(ValueError, match="with n = 9") as in_python:
        run(torch.empty(9), sizes=[9])
    with pytest.raises(RefusedError) as in_c:
        run.c(torch.empty(9), 9)
    assert str(in_c.value) == str(in_python.value)


def test_another_gpu_or_no_context_is_named_and_any_thread_may_launch(cuda, both):
    exported = both(programs.one_after_another).c
    with concurrent.futures.ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(exported, *torch.empty(2, 128)).result()
        assert len(cuda.launches()) == 1
        with pytest.raises(RefusedError, match="no context is current"):
            other_thread.submit(exported.load).result()
    cuda.generation.value = 8
    with pytest.raises(RefusedError, match="code for sm_90a, and this GPU is sm_80"):
        exported.load()
    with pytest.raises(RefusedError, match="load it first"):
        exported(*torch.empty(2, 128))


def test_names_stay_names(both, tmp_path):
    attack = '*/");abort();%n??/#error\\'
    first, second, third = (T.dynamic(name, "int32") for name in (attack, "EXIT_FAILURE", "int_"))

    @T.prim_func
    def größe(int: T.Tensor(first), stream: T.Tensor(second + 1), failure: T.Tensor(third)):
        with T.Kernel(1):
            int[0] = stream[0] + failure[0]

    run = both(größe)
    expected = ["int_2", "stream", "failure", "abort_n_error", "EXIT_FAILURE", "int_"]
    assert run.c.names == expected
    run(torch.empty(4), torch.empty(8), torch.empty(12), sizes=(4, 7, 12))
    lines = "#define failure 7", '#include "c/gru00f6u00dfe.h"', "static_assert(failure == 7);"
    (user := tmp_path / "user.cpp").write_text("\n".join(lines))
    compile_c("-std=c++17", "-fsyntax-only", user, compiler=shutil.which("c++") or "clang++-22")


def test_the_command_replaces_only_its_own_files(tmp_path, capsys):
    def export(*options, saved="saved"):
        status = main(["export", str(tmp_path / saved), "--c", str(tmp_path), *options])
        return status, capsys.readouterr().err

    kernel = tegula.compile(programs.doubling, target="sm_80")
    kernel.save(tmp_path / "saved")
    kernel.save(tmp_path / "for_cpu", "cpu")
    assert export() == export() == (0, "")
    (tmp_path / "main.c").write_text("int main(void) {}")
    for (status, error), message in [
        (export("--name", "main"), "did not write it"),
        (export("--name", "../up"), "cannot start a name in C"),
        (export(saved="for_cpu"), "no code for NVIDIA's GPUs"),
        (export(saved="main.c"), "is not a saved kernel"),
        (export(saved="absent"), "No such file"),
    ]:
        assert (status, message in error) == (1, True)
    assert (tmp_path / "main.c").read_text() == "int main(void) {}"
    assert sorted(x.name for x in tmp_path.glob("*.h")) == ["doubling.h"]


@pytest.mark.skipif(not can_launch("sm_80"), reason="needs an NVIDIA GPU")
def test_the_values_on_a_gpu(tmp_path):
    def exported(func):
        tegula.compile(func).save(tmp_path / func.name)
        return Exported(tmp_path / func.name, tmp_path / f"{func.name}_c", "-l:libcuda.so.1").load()

    torch.zeros(1, device="cuda")
    gemm, rotate = exported(programs.gemm), exported(rotation())
    for m, n, k in [(3000, 2048, 520), (301, 263, 71)]:
        a, b = (integers(*shape, dtype=torch.float16).cuda() for shape in [(m, k), (k, n)])
        gemm(a, b, c := torch.empty(m, n, device="cuda"), m, k, n)
        assert_equal(c, a.double() @ b.double())
    rows = torch.randn(50, 32, device="cuda")
    rotate(rows, moved := torch.empty_like(rows), 50)
    assert_equal(moved, rows.roll(-1, 0))
