"""`tilelang.utils.deprecated` and `tilelang.utils.version`."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

from tegula._support import tilelang_names

__all__ = ["build_date", "deprecated", "deprecated_warning"]


def deprecated_warning(
    method_name: str, new_method_name: str, phaseout_version: str | None = None
) -> None:
    end = f", before it goes in {phaseout_version}" if phaseout_version else ""
    message = f"{method_name} is deprecated; use {new_method_name}{end}"
    warnings.warn(message, DeprecationWarning, stacklevel=3)


def deprecated(
    method_name: str, new_method_name: str, phaseout_version: str | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function so that each call warns."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def warning(*args: Any, **kwargs: Any) -> Any:
            deprecated_warning(method_name, new_method_name, phaseout_version)
            return function(*args, **kwargs)

        return warning

    return decorate


def build_date(version_str: str | None = None) -> int | None:
    """The date in a nightly build's version, as YYYYMMDD. A release has none."""
    parts = re.split(r"[+.]", version_str or tilelang_names.version())
    return next((int(part[1:]) for part in parts if re.fullmatch(r"d\d{8}", part)), None)
