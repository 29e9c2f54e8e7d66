import os
import shlex
import sys
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent

config.name = "Tegula"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["python", "Inputs"]
config.maxIndividualTestTime = 300
config.test_source_root = str(tests)
config.test_exec_root = str(tests.parent / "build" / "lit")

# tile-opt is installed beside the interpreter, and FileCheck beside MLIR.
llvm = Path(os.environ.get("MLIR_DIR") or "/usr/lib/llvm-22/lib/cmake/mlir").parents[2]
directories = [str(Path(sys.executable).parent), str(llvm / "bin"), config.environment["PATH"]]
config.environment["PATH"] = os.pathsep.join(directories)
config.environment["TEGULA_CACHE_DIR"] = str(Path(config.test_exec_root, "cache"))

config.substitutions += [
    ("%python", shlex.quote(sys.executable)),
    ("%root", shlex.quote(str(tests.parent))),
]
