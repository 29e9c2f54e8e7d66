import os
import shlex
import sysconfig
from pathlib import Path

import lit.formats

tests = Path(__file__).resolve().parent

config.name = "reciprocals"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(tests)
config.test_exec_root = str(tests.parent / "build")

# pip puts tile-opt, tile-run and filecheck there.
scripts = sysconfig.get_path("scripts")
config.environment["PATH"] = os.pathsep.join([scripts, config.environment["PATH"]])
config.environment["TEGULA_CACHE_DIR"] = str(tests.parent / "build" / "cache")

plugin = shlex.quote(str(tests.parent / "reciprocals.py"))
config.substitutions.append(("%opt", f"tile-opt --load-python-pass={plugin}"))
