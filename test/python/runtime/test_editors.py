"""What editors and type checkers see of the package."""

import importlib.machinery
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tegula
import tegula.language as T
from tegula import layout, passes

PACKAGE = Path(tegula.__file__).parent
MLIR = {"arith", "func", "ir", "linalg", "math", "memref", "scf", "tensor", "tile"}
PUBLIC = {
    "T": (T, T.__all__),
    "tegula": (tegula, set(dir(tegula)) - {"__version__"}),
    "tegula.layout": (layout, layout.__all__),
    "tegula.passes": (passes, set(passes.__all__) - MLIR),
    "tegula.JITKernel": (
        tegula.JITKernel,
        [name for name, x in vars(tegula.JITKernel).items() if callable(x) and name[0] != "_"],
    ),
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    jedi = pytest.importorskip("jedi")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    # An editor reads files, and an editable install's import hook hides them from jedi.
    machinery = importlib.machinery
    finders = [machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder]
    project = jedi.Project(tmp_path, sys_path=[str(PACKAGE.parent)])

    def ask(question, text):
        source = f"import tegula\nimport tegula.language as T\n{text}"
        with monkeypatch.context() as patch:
            patch.setattr(sys, "meta_path", finders)
            environment = jedi.InterpreterEnvironment()
            answers = getattr(
                jedi.Script(source, project=project, environment=environment), question
            )
            return {answer.name: (answer, answer.docstring(raw=True)) for answer in answers()}

    return ask


@pytest.mark.parametrize("prefix", PUBLIC)
def test_every_public_name_has_a_docstring(prefix):
    owner, names = PUBLIC[prefix]
    assert [name for name in names if not getattr(owner, name).__doc__] == []


@pytest.mark.parametrize("prefix", PUBLIC)
def test_an_editor_completes_every_name_with_its_docstring(script, prefix):
    completions = script("complete", f"{prefix}.")
    assert [name for name in PUBLIC[prefix][1] if not completions.get(name, (0, ""))[1]] == []
    if prefix == "T":
        assert {name for name in completions if name[0] != "_"} <= set(T.__all__)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [("gemm", "transpose_B"), ("copy", "src"), ("reduce_max", "clear"), ("Kernel", "threads")],
)
def test_an_editor_shows_the_parameters(script, name, parameter):
    ((signature, _),) = script("get_signatures", f"T.{name}(").values()
    assert parameter in [each.name for each in signature.params]


PROGRAM = """\
# mypy: disable-error-code="valid-type"
import tegula
import tegula.language as T


@T.prim_func
def scale(A: T.Tensor((64, 64), T.float16), B: T.Tensor((64, 64), T.float32)) -> None:
    with T.Kernel(1, threads=128) as bx:
        a = T.alloc_shared((64, 64), T.float16)
        acc = T.alloc_fragment((64, 64), "float32")
        peak = T.alloc_fragment(64, "float32")
        for k in T.Pipelined(1, num_stages=2):
            T.copy(A[bx * 64, k * 64], a)
            T.gemm(a, a, acc, transpose_B=True, clear_accum=True)
        T.reduce_max(acc, peak, dim=1)
        for i, j in T.Parallel(64, 64):
            acc[i, j] -= peak[i]
            B[i, j] = T.exp(acc[i, j] * 2.0) if i < j else 0
        T.gemm(a, a, acc, transposed=True)  # call-arg
        T.reduce_max(acc, peak, dim="rows")  # arg-type
        T.alloc_sharde(8, "int8")  # attr-defined


@tegula.jit(out_idx=-1)
def lazy() -> object:
    return scale


kernel = tegula.compile(scale, out_idx=-1, target="sm_90a")
text: str = kernel.explain()
kernel.draw_layout("acc").save("acc.svg")
lazy.compile().explain()
tegula.passes.names("sm_90a").append(1)  # arg-type
lazy.compile().simulate(order="sooner")  # arg-type
tegula.compiel(scale)  # attr-defined
"""


def test_mypy_finds_a_users_mistakes_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    assert (PACKAGE / "py.typed").exists()
    (tmp_path / "program.py").write_text(PROGRAM)
    # Reading torch's own types would take a minute.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\n"
        "[mypy-tegula.*]\nfollow_imports = silent\n"
        "[mypy-torch.*,numpy.*,pytest.*,ml_dtypes.*,cuda.*]\nfollow_imports = skip\n"
        "follow_imports_for_stubs = True\n"
    )
    # mypy takes what is on this path for installed, and so insists on py.typed.
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
    command = [sys.executable, "-m", "mypy", "program.py"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = re.findall(r"(?m)^(\S+):(\d+): error: .*\[([\w-]+)\]$", result.stdout)
    expected = [
        ("program.py", str(number), line.partition("  # ")[2])
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        if "  # " in line
    ]
    assert found == expected, result.stdout + result.stderr
