import importlib
import sys
from pathlib import Path
from unittest import mock

import pytest

import tegula
from tegula import ops

with mock.patch.object(sys, "path", [str(Path(__file__).parents[3] / "tools"), *sys.path]):
    tool, assembly, calls = map(
        importlib.import_module, ("compare_builds", "comparison.assembly", "comparison.calls")
    )

GEMM = ["-k", "gemm-skinny", "--targets", "sm_90a"]


def build_that(directory, statement):
    """An interpreter whose Tegula runs the statement before each compilation for a GPU."""
    (directory / "start.py").write_text(
        "import os, runpy, tegula\n"
        "plain = tegula.compile\n"
        "def changed(func, **options):\n"
        f"    if options['target'] != 'cpu': {statement}\n"
        "    return plain(func, **options)\n"
        "tegula.compile = changed\n"
        # Its own file in the package gives it a fingerprint of its own.
        "import sys, types\n"
        "sys.modules['tegula.changed'] = types.SimpleNamespace(__file__=__file__)\n"
        "runpy.run_module('comparison.worker', run_name='__main__')\n"
    )
    python = directory / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{directory / "start.py"}"\n')
    python.chmod(0o755)
    return str(python)


@pytest.fixture
def compare(tmp_path_factory, capsys):
    def run(*arguments):
        status = tool.main([*arguments, "--results", str(tmp_path_factory.getbasetemp() / "kept")])
        return status, "".join(capsys.readouterr())

    return run


def test_the_same_code_is_identical(compare, tmp_path):
    arguments = "-k", "gemm-skinny", "random/0", "--count", "1", "--targets", "sm_90a"
    assert compare(build_that(tmp_path, "pass"), *arguments) == (0, "2 identical\n")


def test_a_slower_kernel_is_worse_and_the_figures_say_how(compare, tmp_path):
    slow = build_that(tmp_path, "options['pass_configs'] = {'tl.disable_wgmma': True}")
    status, text = compare(sys.executable, slow, *GEMM, "--diff")
    assert status == 3
    for part in ("sm_90a: worse", "registers", "main loops", "-4 wgmma.mma_async", "\n  +mma.sync"):
        assert part in text
    assert "registers" not in compare(sys.executable, slow, *GEMM, "--no-ptxas")[1]


def test_a_change_of_the_assemblers_flags_shows(compare, tmp_path):
    statement = "options['pass_configs'] = {'tl.ptxas_register_usage_level': 5}"
    status, text = compare(sys.executable, build_that(tmp_path, statement), *GEMM, "--no-ptxas")
    assert status == 1
    assert "changed: flags of ptxas\n" in text


def test_a_build_compiles_a_program_once(compare, tmp_path):
    counted = build_that(tmp_path, f"print(file=open({str(tmp_path / 'count')!r}, 'a'))")
    assert [compare(counted, *GEMM)[0] for _ in range(2)] == [0, 0]
    assert (tmp_path / "count").read_text() == "\n"


def test_a_crash_is_worse_and_spares_the_other_programs(compare, tmp_path):
    crashing = build_that(tmp_path, "options['target'] == 'sm_80' and os._exit(9)")
    status, text = compare(sys.executable, crashing, *GEMM[:3], "sm_80", "sm_90a")
    assert status == 3
    assert "only the old build compiles it: status 9" in text
    assert text.endswith("1 identical, 1 worse\n")


def test_comparing_nothing_is_no_success(compare, tmp_path):
    assert compare(str(tmp_path / "missing"), *GEMM)[0] == 2
    assert compare(sys.executable, *GEMM[:3], "sm_1")[0] == 2
    with pytest.raises(SystemExit, match="2"):
        compare(sys.executable, "-k", "no such name")


def test_every_operation_is_in_the_corpus():
    assert set(ops.__all__) <= {name.partition("-")[0] for name in calls.CALLS}


def test_an_operation_gives_its_kernels_without_running_them():
    (kernel,) = tool.corpus.find("ops/softmax").compile("sm_80")
    assert isinstance(kernel, tegula.JITKernel)
    assert kernel.target == "sm_80"


@pytest.mark.parametrize("chip", ["cpu", "sm_90a", "gfx942"])
def test_moving_a_program_changes_nothing_but_its_locations(chip, tmp_path):
    source = (tool.corpus.ROOT / "examples" / "nan_check.py").read_text()
    codes = []
    for name, lines in ("first.py", 0), ("another.py", 7):
        (tmp_path / name).write_text("\n" * lines + source)
        entry = tool.corpus._program("moved", tmp_path / name, "softmax", 32, 64)
        codes.append(assembly.without_locations(entry.compile(chip)[0].get_kernel_source()))
    assert codes[0] == codes[1]
    assert assembly.count_instructions(codes[0]).whole.total() > 20


PTX = """
setp.lt.u32 %p1, %r1, 32;
@%p1 bra $L__producer;
$L__tiles:
mma.sync.aligned {%f1}, {%r1};
$L__main:
$L__spin:
mbarrier.try_wait.parity %p2, [%r2], %r3;
@!%p2 bra $L__spin;
@%p3 bra $L__skip;
add.s32 %r4, %r4, 1;
$L__skip:
mma.sync.aligned {%f1}, {%r1};
@%p4 bra $L__main;
st.global.f32 [%rd1], %f1;
@%p5 bra $L__tiles;
bra.uni $L__end;
$L__producer:
cp.async.cg.shared.global [%r5], [%rd2], 16;
@%p6 bra $L__producer;
$L__end:
ret;
"""


def test_the_main_loop_is_the_innermost_around_a_matrix_instruction():
    counts = assembly.count_instructions(PTX)
    main = {"mbarrier.try_wait.parity": 1, "bra": 3, "add.s32": 1, "mma.sync.aligned": 1}
    assert counts.main_loops == main
    assert counts.load_loops == {"cp.async.cg.shared.global": 1, "bra": 1}
    assert counts.whole.total() == 15


def test_without_matrix_instructions_it_is_the_largest_loop():
    counts = assembly.count_instructions(PTX.replace("mma.sync.aligned", "fma.rn.f32"))
    assert counts.main_loops.total() == 9
