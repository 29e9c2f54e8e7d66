import pytest
import torch

import tegula
import tegula.language as T
from tegula._compiler import targets
from tegula._drivers import cuda_driver
from tegula._launch import arrays


def scale():
    @T.prim_func
    def scale(A: T.Tensor(8)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                A[i] = 3 / A[i]

    return scale


@pytest.mark.parametrize(
    ("given", "chip"),
    [
        ("cpu", "cpu"),
        ({"kind": "llvm", "mcpu": "native"}, "cpu"),
        ("sm_75", "sm_75"),
        ("sm_80", "sm_80"),
        ("sm_86", "sm_86"),
        ("sm_89", "sm_89"),
        ("sm_100a", "sm_100a"),
        ("sm_103", "sm_103a"),
        ("cuda -arch=sm_120a", "sm_120"),
        ("cuda -arch=sm_90", "sm_90a"),
        ({"kind": "cuda", "arch": "sm_90"}, "sm_90a"),
    ],
)
def test_any_chip_compiles_without_a_gpu(given, chip):
    kernel = tegula.compile(scale(), target=given)
    assert kernel.target == chip
    assert ("scale:" if chip == "cpu" else f".target {chip}") in kernel.get_kernel_source()


@pytest.mark.parametrize(
    ("capability", "auto", "cuda"),
    [
        (None, "cpu", "sm_90a"),
        (90, "sm_90a", "sm_90a"),
        (87, "sm_80", "sm_80"),
        (75, "sm_75", "sm_75"),
        (103, "sm_103a", "sm_103a"),
        (110, "sm_89", "sm_89"),
        (120, "sm_120", "sm_120"),
        (121, "sm_120", "sm_120"),
    ],
)
def test_the_default_follows_the_gpu(monkeypatch, capability, auto, cuda):
    monkeypatch.setattr(cuda_driver, "current_capability", lambda: capability)
    assert [targets.resolve(name) for name in ("auto", None, "cuda")] == [auto, auto, cuda]


def test_a_gpu_that_is_too_old_leaves_the_cpu(monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_driver, "why_absent", lambda: None)
    monkeypatch.setattr(cuda_driver, "current_capability", lambda: 70)
    monkeypatch.setattr(cuda_driver, "capability_of", lambda device: 70)
    monkeypatch.setattr(cuda_driver, "describe", lambda device: "Tesla V100 (sm_70)")
    tegula.compile(scale()).save(tmp_path / "scale", ["sm_80", "cpu"])
    for kernel in (tegula.compile(scale()), tegula.load(tmp_path / "scale")):
        a = torch.arange(1.0, 9.0)
        kernel(a)
        assert torch.equal(a, torch.full((8,), 3.0) / torch.arange(1.0, 9.0))

    refusal = r"no back end for cuda:0, Tesla V100 \(sm_70\); it has sm_75, sm_80"
    with pytest.raises(tegula.CompileError, match=refusal):
        tegula.compile(scale(), target="cuda")
    describe = arrays.describe
    monkeypatch.setattr(arrays, "describe", lambda *x: describe(*x)._replace(device=0))
    with pytest.raises(ValueError, match=f"'A' is on cuda:0; move it to the CPU. .*{refusal}"):
        tegula.compile(scale())(torch.ones(8))


def test_the_environment_overrides_only_auto(monkeypatch):
    factory = tegula.jit(scale)
    for chip in ("sm_80", "cpu"):
        monkeypatch.setenv("TEGULA_TARGET", chip)
        assert factory().target == chip
        assert tegula.compile(scale(), target="sm_89").target == "sm_89"


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ("sm_70", ValueError, "unknown target 'sm_70'.*sm_80"),
        ("gfx908", tegula.CompileError, "no back end for gfx908; it has gfx90a, gfx942, gfx950"),
        (90, TypeError, "a string or a dict"),
    ],
)
def test_wrong_targets(given, error, message):
    with pytest.raises(error, match=message):
        tegula.compile(scale(), target=given)


def test_pass_configs():
    def ptx(options):
        return tegula.compile(scale(), target="sm_80", pass_configs=options).asm["ptx"]

    keys = tegula.PassConfigKey
    assert keys.TL_CONFIG_INDEX_BITWIDTH == "tl.config_index_bitwidth"
    assert ptx({keys.TL_CONFIG_INDEX_BITWIDTH: 64, keys.TL_ENABLE_FAST_MATH: False}) == ptx(None)
    assert ptx({keys.TL_ENABLE_FAST_MATH: True}) == ptx({"tl.enable_fast_math": 1}) != ptx(None)
    assert not hasattr(keys, "fast_math")
    with pytest.raises(TypeError, match="pass_configs is a dict"):
        ptx([keys.TL_ENABLE_FAST_MATH])
