"""What a kernel shows of itself, and which variants of it are compiled."""

import json
import subprocess

import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul
from support import assert_equal, integers
from tegula._compiler import pipeline
from tegula._compiler.backends.cuda import toolkit

n = T.dynamic("n")


@T.prim_func
def scale(A: T.Tensor(n, "float16"), B: T.Tensor(n), factor: T.float32):
    with T.Kernel(T.ceildiv(n, 32), threads=32) as bx:
        for i in T.Parallel(32):
            B[bx * 32 + i] = A[bx * 32 + i] * factor


def test_params_and_out_idx():
    kernel = tegula.compile(scale, -2, target="cpu")
    described = [(each.name, each.dtype, str(each.shape)) for each in kernel.params]
    assert described == [
        ("A", "float16", "(n,)"),
        ("B", "float32", "(n,)"),
        ("factor", "float32", "None"),
    ]
    assert kernel.out_idx == [1]


def test_the_outputs_of_an_eager_kernel_come_last():
    @tegula.jit(target="cpu")
    def split(A: T.Tensor(4), unused=3):
        Low, High = T.empty(2, "float32"), T.empty(2, "float32")
        with T.Kernel(2) as bx:
            Low[bx], High[bx] = A[bx], A[bx + 2]
        return High, Low

    kernel = split.compile()
    assert [each.name for each in kernel.params] == ["A", "High", "Low"]
    assert kernel.out_idx == [1, 2]


@pytest.mark.parametrize("chip", ["cpu", "sm_90a"])
def test_sources_are_shown_and_exported(chip, tmp_path, capsys):
    kernel = tegula.compile(scale, target=chip)
    device, host = kernel.get_kernel_source(), kernel.get_host_source()
    (launch,) = json.loads(host)
    assert launch["name"] in device
    assert launch["grid"] == [["ceildivsi", ["size", 0, 0], 32], 1, 1]
    kernel.show_source()
    kernel.show_source("both")
    assert capsys.readouterr().out == f"{device}\n{device}\n{host}\n"
    kernel.export_sources(tmp_path / "new/kernel", str(tmp_path / "host"))
    assert [(tmp_path / name).read_text() for name in ("new/kernel", "host")] == [device, host]
    kernel.export_library(tmp_path / "library")
    binary = (tmp_path / "library").read_bytes()
    assert binary.startswith(b"\x7fELF")
    assert launch["name"].encode() in binary
    with pytest.raises(TypeError, match="needs kernel_path, host_path or both"):
        kernel.export_sources()
    with pytest.raises(ValueError, match="which is 'kernel', 'host' or 'both'"):
        kernel.show_source("device")


def test_ptx(tmp_path, capsys):
    kernel = tegula.compile(scale, target="sm_80")
    kernel.show_ptx()
    kernel.export_ptx(tmp_path / "kernel.ptx")
    assert ".target sm_80" in (ptx := (tmp_path / "kernel.ptx").read_text())
    assert capsys.readouterr().out == ptx + "\n"
    with pytest.raises(ValueError, match="for the CPU, so it has no PTX"):
        tegula.compile(scale, target="cpu").show_ptx()


def test_sass(tmp_path, capsys):
    if toolkit.find_program("nvdisasm") is None:
        pytest.skip("needs nvdisasm")
    kernel = tegula.compile(scale, target="sm_80")
    kernel.show_sass()
    kernel.export_sass(tmp_path / "kernel.sass")
    assert "FMUL" in (sass := (tmp_path / "kernel.sass").read_text())
    assert capsys.readouterr().out == sass + "\n"


def test_sass_says_what_to_install(monkeypatch):
    kernel = tegula.compile(scale, target="sm_80")
    monkeypatch.setattr(toolkit, "find_program", lambda name: None)
    with pytest.raises(RuntimeError, match="pip install nvidia-cuda-nvdisasm"):
        kernel.show_sass()


def test_the_register_usage_level_reaches_ptxas(monkeypatch):
    commands, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **kw: commands.append(command) or run(command, **kw)
    )

    def compile_at(level):
        configs = {tegula.PassConfigKey.TL_PTXAS_REGISTER_USAGE_LEVEL: level}
        tegula.compile(scale, target="sm_80", pass_configs=configs)

    for level in (0, 10):
        compile_at(level)
        assert f"--register-usage-level={level}" in commands[-1]
    for level in (11, -1, "5", True):
        with pytest.raises(ValueError, match="an int from 0 to 10"):
            compile_at(level)


def test_a_misaligned_tensor_leaves_the_others_their_tma(monkeypatch):
    kernel = tegula.compile(matmul(64, 64, 64, tile=(64, 64, 32)), -1, target="sm_90a")
    lowered, lower = [], pipeline.lower
    monkeypatch.setattr(pipeline, "lower", lambda *a: lowered.append(lower(*a)) or lowered[-1])
    a = integers(64, 64, dtype=torch.float16)
    b = integers(64 * 64 + 1, dtype=torch.float16)[1:].view(64, 64)
    assert_equal(kernel.simulate(a, b), a.double() @ b.double())
    (launch,) = pipeline.launches_of(lowered[-1][0])
    maps = [each["value"] for each in launch["parameters"] if each["type"] == "tensor_map"]
    addresses = [each["address"] for each in maps]
    assert ["address", 0] in addresses
    assert ["address", 1] not in addresses
