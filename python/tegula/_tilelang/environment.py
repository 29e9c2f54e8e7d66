"""`tilelang.env`, and TileLang's logger."""

import json
import logging
import os
from pathlib import Path
from typing import Any

from tegula._compiler import cache, targets
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.cache import disable_files as disable_cache
from tegula._compiler.cache import enable_cache
from tegula._compiler.cache import is_enabled as is_cache_enabled

__all__ = [
    "CUDA_HOME",
    "CUTLASS_INCLUDE_DIR",
    "ROCM_HOME",
    "TILELANG_TEMPLATE_PATH",
    "CacheState",
    "Environment",
    "disable_cache",
    "enable_cache",
    "env",
    "is_cache_enabled",
]

logger = logging.getLogger("tilelang")


def set_log_level(level: int | str) -> None:
    """Sets the level of `tilelang.logger`. Tegula itself logs nothing as it compiles."""
    if isinstance(level, str):
        level = logging.getLevelNamesMapping().get(level.upper(), logging.INFO)
    logger.setLevel(level)


def _cuda_home() -> str:
    if chosen := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return chosen
    program = toolkit.find_program("nvcc")
    return str(Path(program).parents[1]) if program else ""


CUDA_HOME = _cuda_home()
ROCM_HOME = os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or ""
ROCM_HOME = ROCM_HOME or "/opt/rocm" * os.path.isdir("/opt/rocm")
#: Tegula ships neither set of headers.
CUTLASS_INCLUDE_DIR = os.environ.get("TL_CUTLASS_PATH")
TILELANG_TEMPLATE_PATH = os.environ.get("TL_TEMPLATE_PATH")


class CacheState:
    enable, disable = staticmethod(enable_cache), staticmethod(disable_cache)
    is_enabled = staticmethod(is_cache_enabled)


def _is_on(value: Any) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def _adopt(name: str, value: Any, *, overrides: bool) -> None:
    """Passes one of TileLang's settings on to its counterpart, if it has one."""
    settings = {}
    if name == "TILELANG_DISABLE_CACHE" and _is_on(value):
        disable_cache()
    elif name == "TILELANG_CACHE_DIR":
        settings["TEGULA_CACHE_DIR"] = os.path.join(value, "tegula")
    elif name == "TILELANG_DEFAULT_TARGET":
        is_json = isinstance(value, str) and value.lstrip().startswith("{")
        value = json.loads(value) if is_json else value
        settings["TEGULA_TARGET"] = value if isinstance(value, str) else targets.resolve(value)
    os.environ.update({k: v for k, v in settings.items() if overrides or not os.environ.get(k)})


def adopt_variables() -> None:
    """Tegula's own variables win over TileLang's."""
    for name in ("TILELANG_DISABLE_CACHE", "TILELANG_CACHE_DIR", "TILELANG_DEFAULT_TARGET"):
        if value := os.environ.get(name):
            _adopt(name, value, overrides=False)


class Environment:
    """An attribute in capitals reads the variable of that name, unless it has been assigned to."""

    CUDA_HOME, ROCM_HOME = CUDA_HOME, ROCM_HOME
    CUTLASS_INCLUDE_DIR, TILELANG_TEMPLATE_PATH = CUTLASS_INCLUDE_DIR, TILELANG_TEMPLATE_PATH
    enable_cache, disable_cache = staticmethod(enable_cache), staticmethod(disable_cache)
    is_cache_enabled = staticmethod(is_cache_enabled)

    def __getattr__(self, name: str) -> str:
        if not name.startswith(("TILELANG_", "TL_")):
            raise AttributeError(f"tilelang.env has no setting {name!r} in Tegula")
        defaults = {
            "TILELANG_CACHE_DIR": str(cache.directory()),
            "TILELANG_TMP_DIR": str(cache.directory() / "tmp"),
            "TILELANG_DEFAULT_TARGET": os.environ.get("TEGULA_TARGET") or "auto",
            "TILELANG_DEFAULT_EXECUTION_BACKEND": "auto",
        }
        # The rest switch on parts of TileLang that are not running.
        return os.environ.get(name) or defaults.get(name, "0")

    def __setattr__(self, name: str, value: Any) -> None:
        _adopt(name, value, overrides=True)
        super().__setattr__(name, value)

    def get_default_target(self) -> str:
        return os.environ.get("TEGULA_TARGET") or "auto"

    def get_default_execution_backend(self) -> str:
        return self.TILELANG_DEFAULT_EXECUTION_BACKEND

    def get_default_verbose(self) -> bool:
        return _is_on(self.TILELANG_VERBOSE)

    def is_cache_globally_disabled(self) -> bool:
        return _is_on(self.TILELANG_DISABLE_CACHE)

    def is_autotune_cache_disabled(self) -> bool:
        return not is_cache_enabled()


env = Environment()
