"""LLVM's own tools, as the reference for Tegula's code objects."""

import shutil
import subprocess

import pytest


def llvm(tool, *arguments):
    if (program := shutil.which(f"{tool}-22")) is None:
        pytest.skip(f"needs {tool}-22")
    result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout
