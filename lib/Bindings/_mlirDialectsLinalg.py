"""Stands for upstream's module of this name, which lies inside the library of `_mlir`."""

import importlib.util
import sys

from . import _mlir

spec = importlib.util.spec_from_file_location(__name__, _mlir.__file__)
sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
