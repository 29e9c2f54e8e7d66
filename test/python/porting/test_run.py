"""`tegula run COMMAND...`, from outside."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest

IS_TEGULA = "import tilelang, tegula; assert tilelang.JITKernel is tegula.JITKernel"


def command(*words):
    return [sys.executable, "-m", "tegula", "run", *words]


def run(directory, *words, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    if "PYTHONPATH" in variables and os.environ.get("PYTHONPATH"):
        # Tegula itself may be found through it.
        environment["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    return subprocess.run(
        command(*words), cwd=directory, env=environment, capture_output=True, text=True, timeout=300
    )


def run_python(directory, text, **variables):
    (directory / "script.py").write_text(textwrap.dedent(text))
    result = run(directory, sys.executable, "script.py", **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def other_tilelang(directory):
    """One that is installed, and that must not be imported."""
    for name in ("tilelang", "tvm", "tilelang-0.0.1.dist-info"):
        (directory / name).mkdir(parents=True)
    for name in ("tilelang/__init__.py", "tilelang/language.py", "tvm/__init__.py"):
        (directory / name).write_text("raise SystemExit('the other one')")
    metadata = "Metadata-Version: 2.1\nName: tilelang\nVersion: 0.0.1\n"
    (directory / "tilelang-0.0.1.dist-info/METADATA").write_text(metadata)
    return directory


def test_a_kernel_that_was_written_for_tilelang_runs(tmp_path):
    run_python(
        tmp_path,
        """
        import numpy as np
        import tilelang
        import tilelang.language as T
        from tilelang import tvm
        from tvm import DataType, tirx

        @tilelang.jit(out_idx=[-1], pass_configs={tilelang.PassConfigKey.TL_DISABLE_WGMMA: True})
        def nibbles(n):
            @T.prim_func
            def main(A: T.Tensor((n,), "uint8"), B: T.Tensor((n,), "int32")):
                with T.Kernel(tilelang.cdiv(n, 8)) as bx:
                    for i in T.Parallel(8):
                        half = tvm.tirx.const(DataType("uint8").bits // 2, "uint8")
                        B[bx * 8 + i] = tirx.Cast("int32", A[bx * 8 + i] >> half)
            return main

        a = np.random.randint(0, 256, 50, np.uint8)
        assert (nibbles(50)(a) == a // 16).all() and nibbles(50) is nibbles(50)
        tilelang.disable_cache()
        assert nibbles(9) is nibbles(9) and not tilelang.is_cache_enabled()
        """,
        TILELANG_DEFAULT_TARGET="llvm",
    )


def test_imports_resolve_as_they_do_in_tilelang(tmp_path):
    run_python(
        tmp_path,
        """
        import importlib, importlib.metadata, importlib.util, sys
        assert importlib.util.find_spec("tilelang") and "tegula" not in sys.modules
        import tilelang, tegula, tvm
        import tilelang.language as T
        before = {name: getattr(T, name) for name in T.__all__}

        # These are modules and also functions or objects.
        from tilelang.jit import JITKernel
        from tilelang.jit.kernel import JITKernel
        from tilelang.env import CUDA_HOME
        from tilelang.engine.lower import lower
        from tilelang.language.copy import copy
        from tilelang.cuda.language.print import print as device_print
        assert tilelang.jit is tegula.jit and tilelang.engine.lower is lower is tegula.lower
        assert tilelang.env.CUDA_HOME == CUDA_HOME and (copy, device_print) == (T.copy, T.print)

        from tilelang.language import dtypes
        from tilelang.language.fp8 import determine_torch_fp8_type
        from tilelang.language.tir import op
        assert dtypes.int8 is T.dtypes.int8 is T.int8 and op.exp is T.exp
        assert str(determine_torch_fp8_type("e5m2")).startswith("torch.float8_e5m2")

        from tegula._tilelang import modules
        for name in modules.rows():
            module = importlib.import_module(name)
            assert all(hasattr(module, each) for each in module.__all__), name
        assert before == {name: getattr(T, name) for name in T.__all__}

        import tilelang.tvm.tirx
        from tilelang.cuda import language
        assert T is language is tegula.language and tilelang.tvm is tvm
        assert sys.modules["tilelang.tvm.tirx"] is tvm.tirx
        assert tilelang.__version__ == importlib.metadata.version("tilelang") == "0.1.16"
        assert tilelang.__name__ == "tilelang" and not hasattr(tilelang, "version")
        for name in ("tilelang.nothing", "tilelang.utils.nothing"):
            assert importlib.util.find_spec(name) is None
        """,
    )


def test_it_wins_over_a_tilelang_that_is_installed_or_beside_the_script(tmp_path):
    installed = other_tilelang(tmp_path / "site")
    script = f"""
        import importlib.metadata, sys
        assert importlib.metadata.version("tilelang") == "0.1.16"
        sys.path.insert(0, {str(installed)!r})
        import tvm, tilelang.language
        {IS_TEGULA}
        """
    run_python(tmp_path, script, PYTHONPATH=installed)


def test_tegula_alone_hides_nothing(tmp_path):
    script = "import tegula, tegula.utils.tensor, tilelang"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=other_tilelang(tmp_path), capture_output=True, text=True
    )
    assert result.stderr == "the other one\n"


def test_child_processes_inherit_it(tmp_path):
    run_python(
        tmp_path,
        f"""
        import multiprocessing, subprocess, sys

        def check():
            {IS_TEGULA}

        if __name__ == "__main__":
            for method in ("spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.apply(check)
            subprocess.run(["sh", "-c", 'cd / && python -c "{IS_TEGULA}"'], check=True)
            subprocess.run({command("python", "-c", IS_TEGULA)!r}, check=True)
        """,
    )


def test_workers_of_pytest_and_of_torchrun_inherit_it(tmp_path):
    (tmp_path / "test_it.py").write_text(f"{IS_TEGULA}\ndef test_it(): {IS_TEGULA}")
    assert "1 passed" in run(tmp_path, sys.executable, "-m", "pytest", "-n1").stdout
    (tmp_path / "rank.py").write_text(f"import os; {IS_TEGULA}; open(os.environ['RANK'], 'w')")
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    result = run(tmp_path, sys.executable, *torchrun, "--nproc-per-node=2", "rank.py")
    assert (tmp_path / "0").exists() and (tmp_path / "1").exists(), result.stderr


def test_the_users_own_sitecustomize_runs_and_nothing_else_is_loaded(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('mine'); mark = 7")
    script = f"""
        import sys, sitecustomize
        print(sitecustomize.mark, [each for each in sys.modules if each.startswith("tegula")])
        {IS_TEGULA}
        """
    printed = run_python(tmp_path, script, PYTHONPATH=tmp_path / "site", PYTHONUNBUFFERED=1)
    # The first is from the `tegula` command itself.
    assert printed == "mine\nmine\n7 []\n"


def test_tilelangs_variables_count_unless_tegulas_are_set(tmp_path):
    script = """
        import os, tilelang
        from tilelang.contrib import nvcc
        print(nvcc.get_target_compute_version(), tilelang.is_cache_enabled())
        print(os.environ["TEGULA_CACHE_DIR"], tilelang.env.TILELANG_CACHE_DIR)
        """
    theirs = {"TILELANG_DEFAULT_TARGET": '{"kind": "cuda", "arch": "sm_80"}'}
    theirs |= {"TILELANG_CACHE_DIR": "theirs"}
    printed = run_python(tmp_path, script, **theirs, TEGULA_CACHE_DIR="", TILELANG_DISABLE_CACHE=1)
    assert printed == "8.0 False\ntheirs/tegula theirs\n"
    printed = run_python(tmp_path, script, **theirs, TEGULA_CACHE_DIR="ours", TEGULA_TARGET="sm_89")
    assert printed == "8.9 True\nours theirs\n"


def test_arguments_and_the_exit_status_pass_through(tmp_path):
    script = 'printf "%s|" "$@"; yes | head -c0; exit 7'
    result = run(tmp_path, "sh", "-c", script, "sh", "--help", "--", "a b", "--version", "")
    # `yes` would complain if it inherited Python's indifference to a broken pipe.
    assert (result.returncode, result.stdout, result.stderr) == (7, "--help|--|a b|--version||", "")
    assert run(tmp_path, "--", "sh", "-c", "exit 3").returncode == 3


def test_signals_reach_the_command():
    waiting = command("sh", "-c", "echo $$; exec sleep 300")
    with subprocess.Popen(waiting, stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.terminate()
        assert (pid, process.wait()) == (process.pid, -signal.SIGTERM)


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ((), 2, "name a command"),
        (("no-such-command",), 127, "cannot run 'no-such-command'"),
        (("./train.py",), 126, "tegula run python ./train.py"),
    ],
)
def test_a_command_that_cannot_start(tmp_path, words, status, text):
    (tmp_path / "train.py").touch()
    result = run(tmp_path, *words)
    assert result.returncode == status and text in result.stderr


@pytest.mark.parametrize("flags", [[], ["--tf32"]])
def test_float32_is_truncated_only_on_request(tmp_path, flags):
    script = """
        import torch
        import tilelang
        import tilelang.language as T

        @T.prim_func
        def main(A: T.Tensor((64, 64)), B: T.Tensor((64, 64)), C: T.Tensor((64, 64))):
            with T.Kernel(1):
                a, b = (T.alloc_shared((64, 64), "float32") for _ in range(2))
                c = T.alloc_fragment((64, 64), "float32")
                T.copy(A, a)
                T.copy(B, b)
                T.gemm(a, b, c, clear_accum=True)
                T.copy(c, C)

        kernel = tilelang.compile(main, -1, target="sm_90a")
        print(*kernel.simulate(torch.full((64, 64), 2049.0), torch.eye(64)).unique().tolist())
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    result = run(tmp_path, *flags, sys.executable, "script.py")
    assert result.stdout == ("2048.0\n" if flags else "2049.0\n"), result.stderr
