"""The table of TileLang's names, and the errors and the page that come of it."""

import runpy
from pathlib import Path

import pytest

import tegula
import tegula.language as T
from tegula._ir.dtypes import is_vector_name
from tegula._support import tilelang_names

ROOT = Path(__file__).parents[3]


def test_the_page_is_fresh():
    page = runpy.run_path(str(ROOT / "tools" / "tilelang_reference.py"))["page"]()
    is_fresh = (ROOT / "docs" / "reference-tilelang.md").read_text("utf-8").endswith(page)
    assert is_fresh, "docs/reference-tilelang.md is out of date; run tools/write_reference.py"


def test_each_name_of_the_language_exists_or_gives_its_way_forward():
    families = tilelang_names.families("language")
    names = [name for family in families for name in family.names]
    assert len(names) == len(set(names))
    for family in families:
        for name in set(family.names) - set(T.__all__):
            if is_vector_name(name):
                assert getattr(T, name).lanes == int(name.rpartition("x")[2])
                continue
            with pytest.raises(AttributeError) as caught:
                getattr(T, name)
            assert family.instead and str(caught.value).endswith(family.instead)


@pytest.mark.parametrize(
    ("statement", "error", "text"),
    [
        (lambda: T.tvm_stack_alloca("shape", 1), tegula.CompileError, "in Python, outside the"),
        (lambda: T.aloc_shared(4, "int8"), tegula.CompileError, r"did you mean T.alloc_shared\?"),
        (lambda: T.sum_reduce(4), tegula.CompileError, r"did you mean T.reduce_sum\?"),
        (lambda: T.xyzzy(4), tegula.CompileError, "docs/language.md lists"),
        (lambda: T.clear(colour=1), TypeError, r"argument 'colour'\n"),
    ],
)
def test_a_kernel_is_refused_at_its_line(statement, error, text):
    with pytest.raises(error, match=rf"(?s)test_names.py:\d+: .*({text})"):

        @T.prim_func
        def main(A: T.Tensor(4)):
            with T.Kernel(1):
                statement()


def test_a_keyword_that_only_tilelang_has_gives_its_way_forward():
    def cast(value):
        raise AssertionError

    cast.__qualname__ = "cast"
    with pytest.raises(TypeError, match=r"'rbits', which only TileLang has\. Leave it out, to"):

        @T.prim_func
        def main(A: T.Tensor(4)):
            cast(A, rbits=1)


def test_the_top_level_refuses_with_the_way_forward():
    with pytest.raises(NotImplementedError, match="generates no C"):
        tegula.register_cuda_postproc(print)
    with pytest.raises(AttributeError, match=r"did you mean 'autotune'\?"):
        _ = tegula.autotun
