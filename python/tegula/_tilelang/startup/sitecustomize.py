"""Python runs this as it starts, in every process under `tegula run`.

This directory is early on the path, but a script's own directory, a test's `conftest.py` or an
editable install could still put the real TileLang before it. A finder comes before all of those.
Nothing of Tegula is imported until the program asks for `tilelang` or `tvm`.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_HERE = os.path.dirname(os.path.abspath(__file__))
#: By a module's name, the only directories in which to look for it.
_PLACES = {"tilelang": [_HERE], "tvm": [_HERE]}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return PathFinder.find_spec(name, _PLACES[name]) if name in _PLACES else None


def _run_the_hidden_one() -> None:
    """Python imports only the first `sitecustomize` on its path, and the user may have one too."""
    later = sys.path[sys.path.index(_HERE) + 1 :] if _HERE in sys.path else []
    if __name__ == "sitecustomize" and PathFinder.find_spec(__name__, later):
        _PLACES[__name__] = later
        del sys.modules[__name__]
        __import__(__name__)


sys.meta_path.insert(0, _Finder)
_run_the_hidden_one()
