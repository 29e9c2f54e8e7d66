"""Where a kernel's text may come from. The annotations of this file are postponed."""

from __future__ import annotations

import ctypes
import importlib.util
import linecache
import os
import re
import runpy

import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import blames
from support import assert_equal, can_launch, has_remark, integers

SOURCE = '''
import tegula
import tegula.language as T

@tegula.jit(
    out_idx=0, target="cpu"
)
def factory():
    @T.prim_func
    def constant(A: T.Tensor(1, "int32")):
        """A docstring
that is not indented."""
        with T.Kernel(1):
# Nor is this comment, with its é.
            A[0] = \\
VALUE
    return constant
'''


def test_postponed_annotations_see_the_enclosing_function(target):
    n, kind = 8, "int32"

    @T.macro
    def scale(place: T.Ref, factor: OnlyForTypeCheckers):  # noqa: F821
        place *= factor

    @T.prim_func
    def lazy(A: T.Tensor(n, kind), factor: kind):
        with T.Kernel(8, threads=32) as bx:
            for _ in T.Parallel(1):
                scale(A[bx], factor)

    @tegula.jit
    def eager(A, factor: T.int32, threads: int = 32):
        A: T.Tensor(n, kind)
        with T.Kernel(1, threads=threads):
            for i in T.Parallel(8):
                scale(A[i], factor)

    for func in (lazy, eager.get_tir()):
        a = integers(8, dtype=torch.int32)
        expected = a * 3
        target.compile(func)(a, 3)
        assert_equal(a, expected)


def test_a_postponed_annotation_that_is_out_of_reach():
    n = 8

    def factory():
        @T.prim_func  # here
        def kernel(A: T.Tensor(n)):
            pass

    with blames(factory, tegula.CompileError, "annotation of 'A', name 'n' is not defined"):
        factory()


def test_a_notebook_cell(monkeypatch):
    for value in (3, 4):
        text, name, variables = SOURCE.replace("VALUE", str(value)), "<cell>", {}
        entry = (len(text), None, text.splitlines(keepends=True), name)
        monkeypatch.setitem(linecache.cache, name, entry)
        exec(compile(text, name, "exec", dont_inherit=True), variables)
        assert variables["factory"]()().item() == value


def test_text_that_is_in_no_file():
    variables = {}
    exec(SOURCE.replace("VALUE", "1"), variables)
    with pytest.raises(tegula.CompileError, match=r"source of 'constant' cannot be read.*file"):
        variables["factory"]()


@pytest.mark.parametrize(
    ("encoding", "newline", "indent"),
    [("utf-8-sig", "\r\n", "    "), ("latin-1", "\n", "\t"), ("utf-8", "\r", " ")],
)
def test_files_from_other_editors(tmp_path, encoding, newline, indent):
    header = "# coding: latin-1\n" if encoding == "latin-1" else "\f\n"
    text = header + SOURCE.replace("VALUE", "7").replace("    ", indent)
    (tmp_path / "kernel.py").write_text(text, encoding=encoding, newline=newline)
    assert runpy.run_path(str(tmp_path / "kernel.py"))["factory"]()().item() == 7


def test_an_edit_takes_effect_when_the_file_is_imported_again(tmp_path):
    path, modules = tmp_path / "kernel.py", []
    for value in (1, 22, 333):
        path.write_text(SOURCE.replace("VALUE", str(value)), encoding="utf-8")
        spec = importlib.util.spec_from_file_location("kernel", path)
        modules.append(importlib.util.module_from_spec(spec))
        spec.loader.exec_module(modules[-1])
    assert [module.factory()().item() for module in modules] == [1, 22, 333]


@pytest.mark.parametrize("is_read_before", [False, True])
def test_an_edit_after_the_import_is_never_compiled(tmp_path, is_read_before):
    path = tmp_path / "kernel.py"
    text = re.sub(r"@tegula.jit\(.*?\)", "", SOURCE, flags=re.DOTALL)
    factory = saved(path, text.replace("VALUE", "1"))["factory"]
    if is_read_before:
        linecache.getlines(str(path))
    path.write_text(text.replace("VALUE", "22"), encoding="utf-8")
    if is_read_before:
        assert tegula.compile(factory(), 0, target="cpu")().item() == 1
    else:
        with pytest.raises(tegula.CompileError, match=r"kernel.py:\d+: .*import it again"):
            factory()


PLAIN = """import tegula.language as T

@T.prim_func
def shift(Rows: T.Tensor((4, 64), "int32"), Out: T.Tensor((4, 64), "int32")):
    with T.Kernel(4, threads=32) as block:
        tile = T.alloc_shared(64, "int32")
        T.copy(Rows[block, :], tile)
        for i in T.Parallel(64):
            Out[block, i] = tile[(i + 1) % 64]
"""
NAMES = {"Rows": "строки", "Out": "输出", "block": "blöck", "tile": "ταμπλό"}


def saved(path, text, **options):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, **{"encoding": "utf-8"} | options)
    return runpy.run_path(str(path))


def instructions(kernel):
    lines = kernel.get_kernel_source().splitlines()
    return [line for line in lines if not line.strip().startswith((".file", "//", "#"))]


@pytest.mark.parametrize("folder", ["my kernels", "naïve \"dir\" 100%s \\n $(x) 'é'\nline"])
def test_the_way_a_file_is_saved_does_not_change_the_code(target, tmp_path, folder):
    text = re.sub("|".join(NAMES), lambda match: NAMES[match[0]], PLAIN).replace("    ", "\t")
    path = tmp_path / folder / "ядро 1.py"
    unusual = target.compile(saved(path, text, encoding="utf-8-sig", newline="\r\n")["shift"], -1)
    plain = target.compile(saved(tmp_path / "plain.py", PLAIN)["shift"], -1)
    rows = integers(4, 64, dtype=torch.int32, bound=999)
    assert_equal(unusual(rows), rows.roll(-1, 1))
    assert instructions(unusual.kernel) == instructions(plain.kernel)
    if target.name != "cpu":
        assert f"{path}:7: T.copy(строки[blöck, :], ταμπλό)\n" in unusual.kernel.explain()
        assert has_remark(unusual.kernel, "transfer", source="строки", dest="ταμπλό")
    with pytest.raises(ValueError, match="'строки'"):
        unusual(rows[:3])


@pytest.mark.parametrize(
    "mistake", ["tile[64] = 0", "T.copy(tile)"], ids=["in a pass", "while tracing"]
)
def test_an_error_quotes_the_line_of_such_a_file(tmp_path, mistake):
    text = PLAIN.replace("T.copy(Rows[block, :], tile)", mistake).replace("tile", "ταμπλό")
    path = tmp_path / "my ядра" / "a b.py"
    with pytest.raises((tegula.CompileError, TypeError)) as caught:
        variables = saved(path, text.replace("    ", "\t"), encoding="utf-8-sig", newline="\r\n")
        tegula.compile(variables["shift"], target="cpu")
    assert str(caught.value).startswith(f"{path}:7: ")
    assert str(caught.value).endswith("\n    " + mistake.replace("tile", "ταμπλό"))


def test_a_path_that_is_not_utf8(target, tmp_path):
    shift = saved(tmp_path / os.fsdecode(b"caf\xe9") / "kernel.py", PLAIN)["shift"]
    rows = integers(4, 64, dtype=torch.int32, bound=999)
    assert_equal(target.compile(shift, -1)(rows), rows.roll(-1, 1))


#: Each would mean something to printf, to MLIR, to LLVM, to PTX or to JSON.
MARKUP = '%s %n %% "} loc("x") \\22 \\ $0 ${1:x} */ ; ret; // é 日本 🙂\n.entry'


def test_messages_and_the_names_of_sizes_stay_text(target, capfd):
    size = T.dynamic('"n"}\\%s')

    @T.prim_func
    def main(A: T.Tensor(size, "int32"), B: T.Tensor(size, "int32")):
        with T.Kernel(1, threads=32):
            T.print(A[0], MARKUP)
            T.device_assert(A[0] == 7, MARKUP)
            B[0] = size

    run, a = target.compile(main), torch.full([3], 7, dtype=torch.int32)
    b = torch.zeros_like(a)
    run(a, b)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == f"{MARKUP}: 7\n"
    assert b.tolist() == [3, 0, 0]
    with pytest.raises(ValueError, match=re.escape(size.name)):
        run(a, b[:2])
    if target.name == "cpu" or not can_launch(target.name):
        with pytest.raises(RuntimeError, match=re.escape(MARKUP)):
            run(a + 1, b)


@pytest.mark.parametrize("name", ["../up", "{}/absolute", "a\0b", "é" * 300, ""])
def test_a_functions_name_does_not_choose_a_path(tmp_path, monkeypatch, name):
    def kernel(A: T.Tensor(1, "int32")):
        with T.Kernel(1):
            A[0] = 5

    kernel.__name__ = name.format(tmp_path)
    monkeypatch.setenv("TEGULA_DUMP_DIR", str(tmp_path / "dumps"))
    assert tegula.compile(T.prim_func(kernel), 0, target="cpu")().item() == 5
    (dump,) = tmp_path.glob("**/00-traced.mlir")
    assert dump.parents[1] == tmp_path / "dumps"
