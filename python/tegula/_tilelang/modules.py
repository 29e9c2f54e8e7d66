"""Makes the modules that `modules.toml` describes, as they are imported.

They are `tilelang.*` and `tvm.*` under `tegula run`. In any process, those that Tegula has no
module of its own for are also `tegula.*`, for a file whose imports were renamed.
"""

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from tegula._ir.dtypes import dtype, is_vector_name
from tegula._support import spelling, tilelang_names
from tegula._tilelang.missing import placeholder

#: In TileLang, each of these is both a module and a function or an object of its package. Python
#: binds a module's name in its package as it loads the module, so these are loaded beforehand.
_HIDDEN = {
    "tilelang": ("jit", "env"),
    "tilelang.engine": ("lower",),
    "tilelang.language": (
        "allocate",
        "copy",
        "fill",
        "fp8",
        "gemm",
        "parallel",
        "print",
        "reduce",
    ),
    "tilelang.tools": ("Analyzer",),
    "tilelang.utils": ("deprecated",),
}
#: `from tilelang.language import dtypes` finds only what is already bound in `tegula.language`.
_LANGUAGE_MODULES = ("builtin", "common", "dtypes", "eager", "kernel", "proxy", "tir", "utils")
#: The packages that `serve` has filled.
_served: set[str] = set()


class Row(NamedTuple):
    """modules.toml explains the fields."""

    offers: Sequence[str] = ()
    lacks: str = ""
    instead: str = ""
    same_as: str = ""


@functools.cache
def rows() -> dict[str, Row]:
    import tomllib

    with open(os.path.splitext(__file__)[0] + ".toml", "rb") as file:
        table = tomllib.load(file)["module"]
    described = [(row.pop("names").split(), Row(**row)) for row in table]
    return {name: row for names, row in described for name in names}


def _key(module: str) -> str:
    """Its name in the table."""
    root, _, rest = module.partition(".")
    if rest.partition(".")[0] == "tvm":
        return rest
    return module if root == "tvm" else f"tilelang.{rest}".rstrip(".")


def _row(key: str) -> Row | None:
    if key in rows():
        return rows()[key]
    parent, _, name = key.rpartition(".")
    above = _row(parent) if parent else None
    if above is None:
        return None
    if above.same_as:
        return _row(f"{above.same_as}.{name}")
    if parent.startswith("tilelang.language"):
        # TileLang spreads its language over many files, and its releases move names among them.
        return rows()["tilelang.language"]
    return Row(lacks="*", instead=above.instead) if above.lacks == "*" else None


@functools.cache
def offered(source: str) -> tuple[ModuleType, dict[str, str]]:
    """The module of an entry in `offers`, and its own name for each name that it gives."""
    path, _, listed = source.partition(":")
    module = importlib.import_module(f"tegula.{path}".rstrip("."))
    pairs = (each.partition("=") for each in listed.split() or module.__all__)
    return module, {name: own or name for name, _, own in pairs}


def _names(module: str) -> list[str]:
    row = _row(_key(module)) or Row()
    return sorted({name for source in row.offers for name in offered(source)[1]})


def member(module: str, name: str) -> Any:
    """What the module has under that name: Tegula's own, a submodule, or a placeholder."""
    key = _key(module)
    if (key, name) == ("tilelang", "__version__"):
        return tilelang_names.version()
    if tilelang_names.is_special(name) and name != "__all__":
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    row = _row(key) or Row()
    if name == "__all__":
        return _names(module)
    is_submodule = _key(f"{module}.{name}") in rows() and name not in _HIDDEN.get(key, ())
    if is_submodule:
        return importlib.import_module(f"{module}.{name}")
    for source in row.offers:
        # Reading an entry may import torch, so one that lists its names is not read in vain.
        if ":" not in source or name in source:
            home, names = offered(source)
            if name in names:
                return getattr(home, names[name])
    if "language" in row.offers and is_vector_name(name):
        return dtype(name)
    part: tilelang_names.Part = "top" if key == "tilelang" else "language"
    family = tilelang_names.family_of(part, name)
    if family and (part == "top" or "language" in row.offers):
        return placeholder(f"{key}.{name}", family.instead)
    if name in row.lacks.split() or row.lacks == "*":
        return placeholder(f"{key}.{name}", row.instead)
    listed = (each for source in row.offers for each in source.partition(":")[2].split())
    near = spelling.nearest(name, (each.partition("=")[0] for each in listed))
    advice = f"; did you mean {near!r}?" if near else ""
    raise AttributeError(f"module {module!r} has no attribute {name!r}{advice}")


def _fill(module: ModuleType) -> None:
    name = module.__name__

    def find(attribute: str) -> Any:
        return vars(module).setdefault(attribute, member(name, attribute))

    module.__doc__ = module.__doc__ or f"`{_key(name)}`, as far as Tegula has it."
    vars(module).update(__getattr__=find, __dir__=lambda: sorted({*vars(module), *_names(name)}))
    _hide(name, _HIDDEN.get(_key(name), ()))


def _spec(name: str) -> ModuleSpec:
    # Deriving it from `importlib.abc.Loader` would slow `import tegula`.
    loader: Any = _Importer()
    return ModuleSpec(name, loader, is_package=True)


def _hide(package: str, children: tuple[str, ...]) -> None:
    from importlib.util import module_from_spec

    for child in children:
        spec = _spec(f"{package}.{child}")
        _fill(sys.modules.setdefault(spec.name, module_from_spec(spec)))


def _refuse_missing_name(module: str) -> None:
    """`from tegula.language import x` looks for a module if the language has no such name."""
    package, _, name = module.rpartition(".")
    # The language imports its own modules before it has an `__all__`.
    if package != "tegula.language" or "__all__" not in vars(sys.modules[package]):
        return
    if tilelang_names.family_of("language", name) and not hasattr(sys.modules[package], name):
        raise ImportError(tilelang_names.why_not_in_language(name, ()), name=package)


class _Importer:
    """A finder and a loader."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        _refuse_missing_name(name)
        root, _, rest = name.partition(".")
        if not rest or not (root in _served or self._is_renamed(name)):
            return None
        return _spec(name) if _row(_key(name)) else None

    @staticmethod
    def _is_renamed(name: str) -> bool:
        root, _, rest = name.partition(".")
        first = rest.partition(".")[0]
        if root != "tegula" or first.startswith("_") or first in _HIDDEN["tilelang"]:
            return False
        own = os.path.join(os.path.dirname(os.path.dirname(__file__)), first)
        return not (os.path.exists(f"{own}/__init__.py") or os.path.exists(f"{own}.py"))

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a plain module."""

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever stands in `sys.modules` after this."""
        name = module.__name__
        key, row = _key(name), _row(_key(name)) or Row()
        if row.same_as == "tilelang.language" or key == "tilelang.language":
            sys.modules[name] = importlib.import_module("tegula.language")
            if name.startswith("tilelang."):
                _hide(name, _HIDDEN["tilelang.language"])
            if name == "tilelang.language":
                for child in _LANGUAGE_MODULES:
                    importlib.import_module(f"{name}.{child}")
        elif name.startswith("tilelang.tvm"):
            sys.modules[name] = importlib.import_module(key)
        else:
            _fill(module)


def install_finder() -> None:
    if not any(isinstance(each, _Importer) for each in sys.meta_path):
        # Python's own finder would take `tilelang.language.X` from the files of `tegula.language`.
        sys.meta_path.insert(0, _Importer())


def serve(package: str) -> None:
    """Called by `tilelang` or `tvm`, as it is imported."""
    _served.add(package)
    _fill(sys.modules[package])
