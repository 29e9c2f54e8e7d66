"""Names that can be imported, and that say what is missing when they are used."""

from typing import Any, NoReturn

from tegula._ir.trace import active_trace, refuse
from tegula._support.tilelang_names import is_special


class MissingError(NotImplementedError, ImportError):
    """Code that probes for an optional part expects its import to be what fails."""


def fail(what: str, instead: str) -> NoReturn:
    message = f"{what} is missing from Tegula. {instead}"
    raise refuse(message) if active_trace() else MissingError(message)


class Missing(type):
    """Its instances are classes, so that one can be an annotation, a base or in `isinstance`."""

    _path: str
    _instead: str

    def __getattr__(cls, name: str) -> Any:
        # pytest asks classes for its marks.
        if is_special(name) or name == "pytestmark":
            raise AttributeError(name)
        return placeholder(f"{cls._path}.{name}", cls._instead)

    def __getitem__(cls, key: Any) -> Any:
        """As in the annotation `Array[int]`."""
        return cls

    def _fail(cls, *_: Any, **__: Any) -> NoReturn:
        fail(cls._path, cls._instead)

    __call__ = __iter__ = __enter__ = __exit__ = __index__ = __float__ = __fspath__ = _fail
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _fail

    def __repr__(cls) -> str:
        return f"<{cls._path}, which is missing from Tegula>"


def placeholder(path: str, instead: str) -> Missing:
    members = {"_path": path, "_instead": instead, "__module__": __name__, "__doc__": instead}
    return Missing(path.rpartition(".")[2], (), members)
