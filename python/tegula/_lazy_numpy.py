"""NumPy, imported at its first use. MLIR's `ir.py` is installed with this in its place."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    import numpy

    return getattr(numpy, name)
