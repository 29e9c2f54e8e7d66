import runpy
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def test_gemm_checks_its_result_and_says_where_the_ptx_is(tmp_path):
    ptx = tmp_path / "new" / "gemm.ptx"
    result = subprocess.run(
        [sys.executable, EXAMPLES / "gemm.py", "--ptx", ptx], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for text in ("matches float64", "TMA", "wgmma", "producer threads", str(ptx)):
        assert text in result.stdout
    assert "wgmma.mma_async" in ptx.read_text()


def test_the_readme_program_multiplies(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    program = tmp_path / "readme.py"
    program.write_text(readme.split("```python\n")[1].split("```")[0])
    names = runpy.run_path(str(program))
    exact = names["x"].double() @ names["y"].double()
    # One rounding to bfloat16, and float32's error in a sum of 512 terms.
    torch.testing.assert_close(names["z"].double(), exact, rtol=2**-8, atol=1e-3)


def test_the_linalg_examples_run_from_the_command_line(tmp_path):
    def run(name, *inputs):
        command = [Path(sys.executable).with_name("tile-run"), EXAMPLES / name, *inputs]
        subprocess.run([*command, "--save", tmp_path], check=True, capture_output=True)
        files = tmp_path.glob("*/*.npy")
        return {x.stem: np.load(x).view(ml_dtypes.bfloat16).astype(float) for x in files}

    saved = run("linear.mlir", "256x512:random", "512x128:random")
    exact = np.maximum(saved["x"] @ saved["w"] + saved["bias"], 0)
    np.testing.assert_allclose(saved["result"], exact, rtol=2**-8, atol=1e-4)
    saved = run("softmax.mlir", "4x8:random")
    exact = np.exp(saved["x"]) / np.exp(saved["x"]).sum(1, keepdims=True)
    np.testing.assert_allclose(saved["result"], exact, rtol=2**-8)
