import copy
import json
import pickle
import re
import runpy
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul, rotation
from support import Target, assert_equal, can_launch, integers, run_script
from tegula._compiler import pipeline

SAMPLE = Path(__file__).parents[1] / "samples" / "kernel-1.zip"


def reloaded(kernel, directory, monkeypatch):
    kernel.save(directory / "kernel")
    monkeypatch.setattr(pipeline, "compile_request", None)
    return tegula.load(directory / "kernel", kernel.target)


def rewritten(directory, change):
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(directory / "changed", "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        change(manifest)
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "manifest.json" else old.read(name))
    return directory / "changed"


def check_sample(kernel, device="cpu", offset=0):
    """It is `B = A * factor` with a dynamic number of rows. Its CPU code is plain x86-64."""
    a = integers(37 * 64 + offset).to(device)[offset:].view(37, 64)
    assert_equal(kernel(a, 3.0), a * 3)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("chip", ["cpu", "sm_80", "sm_90a"])
def test_the_sample_of_the_first_format_runs(chip, offset):
    kernel = tegula.load(SAMPLE, chip)
    assert [each.name for each in kernel.params] == ["A", "factor", "B"]
    if chip == "cpu" or can_launch(chip):
        check_sample(kernel, "cpu" if chip == "cpu" else "cuda", offset)
    else:
        assert f".target {chip}" in kernel.get_kernel_source()


@pytest.mark.parametrize("chip", ["cpu", "sm_90a"])
def test_the_sample_with_a_packed_parameter_runs_and_checks_it(chip):
    """It copies `A`, of uint4 and a dynamic shape, to `B`. Its CPU code is plain x86-64."""
    kernel = tegula.load(SAMPLE.with_name("kernel-1-packed.zip"), chip)
    assert [each.dtype for each in kernel.params] == ["uint4", "float32"]
    if chip != "cpu" and not can_launch(chip):
        pytest.skip(f"needs a GPU that runs {chip}")
    a = torch.randint(256, (3, 21), dtype=torch.uint8, device="cpu" if chip == "cpu" else "cuda")
    b = a.new_zeros(3, 42, dtype=torch.float32)
    kernel(a, b)
    assert_equal(b, torch.stack([a & 15, a >> 4], -1).flatten(1))
    with pytest.raises(TypeError, match="'A' takes uint8 or int8"):
        kernel(a.int(), b)
    with pytest.raises(ValueError, match=r"'B' has shape.*\(3, 42\), but got \(3, 21\)"):
        kernel(a, b[:, :21].contiguous())


def test_a_tensor_of_vectors_is_saved_and_checked(tmp_path, monkeypatch):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor(n, "float32x4"), B: T.Tensor(n, "float32")):
        with T.Kernel(1):
            for i in T.Parallel(n):
                B[i] = T.extract_lane(A[i], 2)

    kernel, a = reloaded(tegula.compile(main, 1, target="cpu"), tmp_path, monkeypatch), integers(28)
    assert_equal(kernel(a), a[2::4])
    with pytest.raises(ValueError, match="in lanes"):
        kernel(a[:27])


@pytest.mark.parametrize("chip", ["cpu", "sm_80", "sm_90a"])
def test_a_product_runs_aligned_and_not(chip, tmp_path, monkeypatch):
    if chip != "cpu" and not can_launch(chip):
        pytest.skip(f"needs a GPU that runs {chip}")
    original = tegula.compile(matmul(96, 64, 80, tile=(64, 64, 32)), -1, target=chip)
    kernel, device = reloaded(original, tmp_path, monkeypatch), "cpu" if chip == "cpu" else "cuda"
    memory, b = (integers(*x, dtype=torch.float16).to(device) for x in [(96 * 80 + 1,), (80, 64)])
    for a in (memory[:-1].view(96, 80), memory[1:].view(96, 80)):
        assert_equal(kernel(a, b), a.double() @ b.double())
    decisions = [re.sub(r"\S*/(\S+:\d+):.*", r"\1", x.explain()) for x in (kernel, original)]
    assert decisions[0] == decisions[1]
    assert (kernel.out_idx, repr(kernel.params)) == (original.out_idx, repr(original.params))


def test_computed_shapes_pointers_and_several_outputs(tmp_path, monkeypatch):
    @tegula.jit(target="cpu")
    def halves(p: T.ptr, n: T.int32):
        A = T.make_tensor(p, (n,), "int32")
        Even, Odd = T.empty(((n + 1) // 2,), "int32"), T.empty((n // 2,), "int32")
        with T.Kernel(n) as bx:
            if bx % 2 == 0:
                Even[bx // 2] = A[bx]
            else:
                Odd[bx // 2] = A[bx]
        return Odd, Even

    kernel, a = reloaded(halves.compile(), tmp_path, monkeypatch), np.arange(7, dtype=np.int32)
    assert [each.tolist() for each in kernel(a, 7)] == [[1, 3, 5], [0, 2, 4, 6]]
    with pytest.raises(ValueError, match="has only bytes 0 to 28"):
        kernel(a, 8)


def test_scratch_and_a_grid_barrier(tmp_path, monkeypatch):
    kernel = reloaded(tegula.compile(rotation(), -1, target="cpu"), tmp_path, monkeypatch)
    a = integers(5, 32)
    assert_equal(kernel(a), a.roll(-1, 0))
    with pytest.raises(TypeError, match="parameter 'A' takes float32"):
        kernel(a.double())


LOADING = """
import pickle, subprocess, sys
import numpy as np
import tegula
from tegula._compiler import pipeline

pickle.load = pickle.loads = pickle.Unpickler = subprocess.Popen = pipeline.lower = None
kernel = tegula.load("kernel", "cpu")
print(kernel(np.eye(3, 32, dtype="float32")).argmax(1), "torch" in sys.modules)
"""


def test_another_process_needs_no_compiler_pickle_or_torch(tmp_path):
    tegula.compile(rotation(), -1, target="sm_80").save(tmp_path / "kernel", ["sm_80", "cpu"])
    result = run_script(tmp_path, LOADING)
    assert result.stdout == "[1 2 0] False\n", result.stderr


def test_saving_twice_gives_the_same_file(tmp_path, monkeypatch):
    for name in ("first", "second"):
        monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path / name))
        tegula.compile(rotation(), target="cpu").save(tmp_path / "new" / name, "sm_90")
    first, second = (path.read_bytes() for path in (tmp_path / "new").iterdir())
    assert first == second


def test_the_environment_chooses_only_for_auto(monkeypatch):
    monkeypatch.setenv("TEGULA_TARGET", "sm_80")
    assert (tegula.load(SAMPLE).target, tegula.load(SAMPLE, "cpu").target) == ("sm_80", "cpu")
    with pytest.raises(ValueError, match="code for cpu, sm_80, sm_90a, but not for sm_89"):
        tegula.load(SAMPLE, "sm_89")


def launch_of(manifest):
    return manifest["targets"]["cpu"]["general"]["launches"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.update(version=2), "version 2 of the format"),
        (lambda x: x.update(format="other"), "not a saved kernel"),
        (lambda x: x.pop("signature"), "damaged"),
        (lambda x: x["targets"]["cpu"]["features"].append("avx1024"), "avx1024, which this proc"),
        (lambda x: launch_of(x).update(novelty=1), "needs 'novelty', which takes a later Tegula"),
        (lambda x: launch_of(x).update(name="other"), "lacks the kernel 'other'"),
        (lambda x: launch_of(x).update(grid=[1, 1]), "damaged.*a grid is"),
        (lambda x: launch_of(x).update(grid=[["size", 0, 2], 1, 1]), "damaged.*launch plan"),
        (lambda x: launch_of(x).update(grid=[["root", 4], 1, 1]), "needs 'root'"),
        (lambda x: launch_of(x)["parameters"][0].update(value=["address", 1]), "launch plan"),
        (lambda x: launch_of(x)["parameters"][0].update(type="f128"), "needs 'f128'"),
        (lambda x: x["signature"].update(declared=[0, 0, 2]), "order of the parameters"),
        (lambda x: x["signature"]["parameters"][0].update(shape=[-1, 64]), "geometry of 'A'"),
        (lambda x: x["targets"]["cpu"].pop("features"), "lacks 'features'"),
        (lambda x: x["targets"]["cpu"]["general"].update(binary="manifest.json"), "no whole ELF"),
        (lambda x: x["targets"]["cpu"].update(x["targets"]["sm_80"]), "another kind of proc"),
        (lambda x: x.update(targets=["cpu"]), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        tegula.load(rewritten(tmp_path, change), "cpu")


def test_a_target_of_a_later_release_is_passed_over(tmp_path):
    def change(manifest):
        manifest["targets"] = {"xpu7": {"other": 1}, "cpu": manifest["targets"]["cpu"]}

    check_sample(tegula.load(rewritten(tmp_path, change)))


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    good, refused = SAMPLE.read_bytes(), 0
    expected = tegula.load(SAMPLE, "sm_90a")._program.variants
    for position in range(0, len(good), 53):
        flipped = good[:position] + bytes([good[position] ^ 0x10]) + good[position + 1 :]
        for damaged in (flipped, good[:position]):
            (tmp_path / "kernel").write_bytes(damaged)
            try:
                assert tegula.load(tmp_path / "kernel", "sm_90a")._program.variants == expected
            except ValueError:
                refused += 1
    assert refused > len(good) // 53


def test_what_needs_the_source_is_refused(tmp_path):
    kernel = tegula.load(SAMPLE, "sm_80")
    with pytest.raises(ValueError, match="too little to simulate it"):
        kernel.simulate(torch.zeros(1, 64), 1.0)
    with pytest.raises(ValueError, match="too little to save it again"):
        kernel.save(tmp_path / "kernel")


def test_a_kernel_that_the_cpu_only_simulates_is_not_saved_for_it(tmp_path):
    @T.prim_func
    def main(A: T.Tensor(32, "int32")):
        with T.Kernel(1, threads=32):
            A[T.get_thread_binding()] = 1

    with pytest.raises(ValueError, match="names threads"):
        tegula.compile(main, target="cpu").save(tmp_path / "kernel")
    assert not list(tmp_path.iterdir())


CHECKED = """
import tegula.language as T

@T.prim_func
def checked(A: T.Tensor(64), B: T.Tensor(64)):
    with T.Kernel(1):
        T.device_assert(A[0] > 0, 'not "a/b":1:2')
        T.copy(A, B)
"""


def test_a_file_holds_no_folder_and_is_the_same_from_any(tmp_path, monkeypatch):
    for name in ("secret", 'another "secret" \N{SNOWMAN}'):
        (folder := tmp_path / name).mkdir()
        monkeypatch.chdir(folder)
        (folder / "source.py").write_text(CHECKED)
        kernel = tegula.compile(
            runpy.run_path(str(folder / "source.py"))["checked"], -1, target="cpu"
        )
        tegula.disable_cache()
        try:
            kernel.save("kernel", ["cpu", "sm_90a", "gfx942"])
        finally:
            tegula.enable_cache()
    first, second = tmp_path.glob("*/kernel")
    assert first.read_bytes() == second.read_bytes()
    with zipfile.ZipFile(first) as archive:
        for name in archive.namelist():
            assert not re.search(b"secret|" + tmp_path.name.encode(), archive.read(name)), name
    with pytest.raises(RuntimeError, match=r"""^\.\.\./source.py:7: .* not "a/b":1:2$"""):
        tegula.load(first, "cpu")(torch.zeros(64))


def runnable(chip):
    if chip != "cpu" and not can_launch(chip):
        pytest.skip(f"needs a GPU that runs {chip}")
    return Target(chip).run


@pytest.mark.parametrize("chip", ["cpu", "sm_90a"])
def test_overlapping_arguments_give_the_sequential_result(chip, tmp_path, monkeypatch):
    @T.prim_func
    def steps(A: T.Tensor((8, 64)), B: T.Tensor((8, 64))):
        with T.Kernel(1):
            for row in T.serial(7):
                for i in T.Parallel(64):
                    B[row + 1, i] = A[row, 63 - i] + 1

    run, a = runnable(chip), integers(8, 64)
    kernel, expected = (
        reloaded(tegula.compile(steps, target=chip), tmp_path, monkeypatch),
        a.clone(),
    )
    for row in range(7):
        expected[row + 1] = expected[row].flip(0) + 1
    run(kernel, a, a)
    assert_equal(a, expected)


@pytest.mark.parametrize("chip", ["cpu", "sm_90a"])
def test_a_grid_may_be_longer_than_one_launch(chip, tmp_path, monkeypatch):
    n = T.dynamic("n")

    @T.prim_func
    def number(A: T.Tensor(n, "int32")):
        with T.Kernel(1, n, threads=32) as (_, by):
            A[by] = by

    run, a = runnable(chip), torch.zeros(70_000, dtype=torch.int32)
    run(reloaded(tegula.compile(number, target=chip), tmp_path, monkeypatch), a)
    assert_equal(a, torch.arange(70_000))


def test_a_file_without_the_variant_refuses_overlap(tmp_path):
    def change(manifest):
        manifest["out_idx"] = []

    kernel, a = tegula.load(rewritten(tmp_path, change), "cpu"), integers(3, 64)
    with pytest.raises(ValueError, match=r"'A' and 'B' overlap.*save it again"):
        kernel(a, 2.0, a)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_loaded_kernel_is_copied_without_its_file(tmp_path, duplicate):
    kernel = tegula.load(path := rewritten(tmp_path, dict), "cpu")
    path.unlink()
    check_sample(duplicate(kernel))


@pytest.mark.parametrize(
    ("member", "size", "stated", "message"),
    [
        ("manifest.json", 9, None, "manifest is larger than the limit of 8 MiB"),
        ("cpu/general.binary", 65, None, "code is larger than the limit of 64 MiB"),
        ("cpu/general.binary", 65, 100, "damaged"),
    ],
)
def test_a_small_file_cannot_take_much_memory(tmp_path, member, size, stated, message):
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(tmp_path / "kernel", "w") as new:
        for name in old.namelist():
            content = bytes(size << 20) if name == member else old.read(name)
            new.writestr(name, content, zipfile.ZIP_DEFLATED, 1)
        new.getinfo(member).file_size = stated or size << 20
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            tegula.load(tmp_path / "kernel", "cpu")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


def test_a_kernel_past_the_limits_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("tegula._runtime.archive._MOST_MANIFEST_BYTES", 100)
    with pytest.raises(ValueError, match="would not load: its manifest is larger"):
        tegula.compile(rotation(), target="cpu").save(tmp_path / "kernel")
    assert not list(tmp_path.iterdir())
