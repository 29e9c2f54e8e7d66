"""What the code objects of a GEMM and of attention hold."""

import re

import pytest
import torch

import tegula
from compiler.hip.binutils import llvm
from compiler.hip.test_linker import assert_links_as_lld_does
from kernels import matmul
from ops.harness import kernels_of
from support import integers
from tegula import ops
from tegula._compiler import pipeline
from tegula._compiler.backends.hip import code_object

on_each_chip = pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
GLOBAL_LOAD = re.compile(r"(buffer|global)_load")
GLOBAL_ACCESS = re.compile(r"(buffer|global)_(load|store|atomic)")


def disassembly(kernel, directory):
    kernel.export_library(directory / "kernel.hsaco")
    text = llvm("llvm-objdump", "-d", "--symbolize-operands", directory / "kernel.hsaco")
    assert ".long" not in text and "<unknown>" not in text
    return [line.partition("//")[0].strip() for line in text.splitlines()]


def main_loop(lines):
    """The shortest run from a label to a jump back to it that loads and multiplies."""
    labels = {x[1]: n for n, line in enumerate(lines) if (x := re.search(r"<(L\d+)>:", line))}
    loops = [
        lines[labels[jump[1]] : end]
        for end, line in enumerate(lines)
        if (jump := re.fullmatch(r"s_c?branch\w* (L\d+)", line))
    ]
    multiplying = [x for x in loops if any("v_mfma" in line for line in x)]
    return min((x for x in multiplying if any(map(GLOBAL_LOAD.match, x))), key=len)


def without_draining(loop):
    """A counted wait has another branch, for the last iterations, that waits for everything."""
    others = [n for n in range(1, len(loop)) if loop[n - 1].startswith("s_cbranch")]
    counted = [n for n in others if re.fullmatch(r"s_waitcnt vmcnt\([1-9]\d*\)", loop[n])]
    drains = {n for n in others for first in counted if 0 < abs(n - first) < 10}
    return [x for n, x in enumerate(loop) if n not in drains or x != "s_waitcnt vmcnt(0)"]


def products_in_flight(loop, load):
    """The MFMAs between a load and the wait that covers it. Loads return in order."""
    later = products = 0
    for line in (loop * 8)[load + 1 :]:
        if (wait := re.search(r"vmcnt\((\d+)\)", line)) and int(wait[1]) <= later:
            break
        later += bool(GLOBAL_ACCESS.match(line))
        products += "v_mfma" in line
    return products


def check_loop(kernel, directory, share):
    """Each load stays in flight for that `share` of an iteration's products."""
    lines = disassembly(kernel, directory)
    loop = without_draining(main_loop(lines))
    loads = [n for n, line in enumerate(loop) if GLOBAL_LOAD.match(line)]
    assert all("dwordx4" in loop[n] for n in loads)
    products = sum("v_mfma" in line for line in loop)
    assert min(products_in_flight(loop, n) for n in loads) >= share * products
    assert not any(line.startswith("scratch_") for line in lines)
    assert " 0 bytes spilled" in kernel.explain()


def test_a_wait_is_found_that_comes_too_early():
    loop = ["s_waitcnt vmcnt(1)", "buffer_load", "v_mfma", "buffer_load", "v_mfma", "v_mfma"]
    assert [products_in_flight(loop, n) for n in (1, 3)] == [3, 5]
    assert products_in_flight([*loop[:4], "s_waitcnt vmcnt(0)", *loop[4:]], 3) == 0


@on_each_chip
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_gemms_loads_overlap_its_products(chip, is_transposed, tmp_path):
    a = torch.empty(4096, 4096, dtype=torch.bfloat16)
    (kernel,) = kernels_of(chip, ops.matmul, a, a.T if is_transposed else a)
    check_loop(kernel, tmp_path, share=1)


@on_each_chip
def test_attentions_loads_overlap_its_products(chip, tmp_path):
    q = torch.empty(1, 1, 64, 128, dtype=torch.bfloat16)
    (kernel,) = kernels_of(chip, ops.attention, q, q, q, True)
    check_loop(kernel, tmp_path, share=1)


@on_each_chip
@pytest.mark.parametrize("transpose_b", [False, True])
def test_a_gemm_has_no_bank_conflicts(chip, transpose_b):
    func = matmul(128, 128, 128, (128, 128, 64), 2, 256, transpose_b=transpose_b)
    a = integers(128, 128, dtype=torch.float16)
    report = tegula.compile(func, -1, target=chip).explain_accesses(a, a)
    assert "no bank conflicts" in report and ": bank conflicts" not in report


@on_each_chip
def test_a_kernels_code_object(chip, tmp_path):
    kernel = tegula.compile(matmul(64, 64, 64, (64, 64, 32), 2, 256), -1, target=chip)
    (launch,) = kernel._program.compiled.launches
    relocatable = pipeline.generate(pipeline.lower(kernel._program.request)[0], as_object=True)[1]
    image = assert_links_as_lld_does(tmp_path, relocatable)
    assert image.file == kernel.asm["hsaco"]
    # This version of the ABI is version 5 of the code object.
    assert image.facts["ElfHeader"]["Ident"]["ABIVersion"] == 3
    assert re.search(rf"amdhsa.target: +amdgcn-amd-amdhsa--{chip}\s", image.notes)

    metadata = code_object.metadata_of(kernel.asm["hsaco"])
    (facts,) = metadata["amdhsa.kernels"]
    assert metadata["amdhsa.version"] == [1, 2]
    assert (facts[".name"], facts[".symbol"]) == (launch["name"], f"{launch['name']}.kd")
    assert (facts[".wavefront_size"], facts[".max_flat_workgroup_size"]) == (64, launch["threads"])
    assert facts[".group_segment_fixed_size"] == 0 < launch["shared_bytes"]
    explicit = [x[".size"] for x in facts[".args"] if not x[".value_kind"].startswith("hidden")]
    assert explicit == [8] * len(launch["parameters"])
    assert f"{facts['.vgpr_count']} registers" in kernel.explain()

    assert list(kernel.asm) == ["tile", "llvm", "amdgcn", "hsaco"]
    assert "v_mfma" in kernel.get_kernel_source() == kernel.asm["amdgcn"]
    with pytest.raises(ValueError, match=f"compiled for {chip}, so it has no PTX"):
        kernel.show_ptx()
