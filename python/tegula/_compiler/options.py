"""The `pass_configs` of a kernel."""

import enum
import shlex
from collections.abc import Mapping
from typing import Any

from tegula._compiler import tilelang_keys
from tegula._support import spelling

#: A key with any other prefix is a library's own.
_PREFIXES = ("tl", "tilelang", "tegula", "tir", "tirx")
COMPILE_FLAGS = "tl.device_compile_flags"
_PREPROCESSOR_FLAGS = ("-D", "-U", "-I")
_LONG_FORMS = {"--define-macro": "-D", "--undefine-macro": "-U", "--include-path": "-I"}
_LANGUAGE_FLAGS = ("std=", "use_fast_math", "ftz=", "prec-div=", "prec-sqrt=", "fmad=")


class _OpenEnum(enum.EnumType):
    def __getattr__(cls, name: str) -> str:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in cls.__members__:
            return cls.__members__[name]
        if not name.isupper():
            raise AttributeError(f"PassConfigKey has no key {name!r}; its keys are in capitals")
        key = tilelang_keys.MEMBERS.get(name) or name.lower().replace("_", ".", 1)
        if meant := _meant_by(key):
            spelt = next((n for n, each in _members().items() if each == meant), meant)
            raise AttributeError(f"PassConfigKey has no key {name!r}; did you mean {spelt!r}?")
        return key


class PassConfigKey(enum.StrEnum, metaclass=_OpenEnum):
    """The keys of `pass_configs`. Other names in capitals have no effect, but a typo is refused."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    #: Has no effect, since offsets are 64-bit wherever they could need it.
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TEGULA_DISABLE_PERSISTENCE = "tegula.disable_persistence"
    TEGULA_DISABLE_MULTICAST = "tegula.disable_multicast"
    TEGULA_DISABLE_ASYNC_GEMMS = "tegula.disable_async_gemms"
    TEGULA_DISABLE_ASYNC_STORES = "tegula.disable_async_stores"
    TEGULA_DISABLE_EXTRA_STAGES = "tegula.disable_extra_stages"
    TEGULA_DISABLE_EXTRA_THREADS = "tegula.disable_extra_threads"
    TEGULA_DISABLE_CACHE_HINTS = "tegula.disable_cache_hints"
    TEGULA_DISABLE_EDGE_PEELING = "tegula.disable_edge_peeling"
    TEGULA_DISABLE_BLOCK_REORDERING = "tegula.disable_block_reordering"
    TEGULA_DISABLE_LOAD_STAGING = "tegula.disable_load_staging"
    TEGULA_DISABLE_MASK_SKIPPING = "tegula.disable_mask_skipping"
    TEGULA_DISABLE_OVERLAP = "tegula.disable_overlap"
    TEGULA_DISABLE_TURNS = "tegula.disable_turns"
    TEGULA_DISABLE_SPLIT_ACCUMULATORS = "tegula.disable_split_accumulators"
    TEGULA_DISABLE_STREAM_K = "tegula.disable_stream_k"
    TEGULA_DISABLE_TILE_QUEUE = "tegula.disable_tile_queue"
    TEGULA_ALWAYS_STREAM_K = "tegula.always_stream_k"


_SWITCHES = {
    PassConfigKey.TL_ENABLE_FAST_MATH: "fast_math",
    PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: "disable_warp_specialization",
    PassConfigKey.TL_DISABLE_TMA_LOWER: "disable_tma",
    PassConfigKey.TL_DISABLE_WGMMA: "disable_wgmma",
    PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: "disable_barriers",
    PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: "disable_bounds_checks",
    PassConfigKey.TEGULA_DISABLE_PERSISTENCE: "disable_persistence",
    PassConfigKey.TEGULA_DISABLE_MULTICAST: "disable_multicast",
    PassConfigKey.TEGULA_DISABLE_ASYNC_GEMMS: "disable_async_gemms",
    PassConfigKey.TEGULA_DISABLE_ASYNC_STORES: "disable_async_stores",
    PassConfigKey.TEGULA_DISABLE_EXTRA_STAGES: "disable_extra_stages",
    PassConfigKey.TEGULA_DISABLE_EXTRA_THREADS: "disable_extra_threads",
    PassConfigKey.TEGULA_DISABLE_CACHE_HINTS: "disable_cache_hints",
    PassConfigKey.TEGULA_DISABLE_EDGE_PEELING: "disable_edge_peeling",
    PassConfigKey.TEGULA_DISABLE_BLOCK_REORDERING: "disable_block_reordering",
    PassConfigKey.TEGULA_DISABLE_LOAD_STAGING: "disable_load_staging",
    PassConfigKey.TEGULA_DISABLE_MASK_SKIPPING: "disable_mask_skipping",
    PassConfigKey.TEGULA_DISABLE_OVERLAP: "disable_overlap",
    PassConfigKey.TEGULA_DISABLE_TURNS: "disable_turns",
    PassConfigKey.TEGULA_DISABLE_SPLIT_ACCUMULATORS: "disable_split_accumulators",
    PassConfigKey.TEGULA_DISABLE_STREAM_K: "disable_stream_k",
    PassConfigKey.TEGULA_DISABLE_TILE_QUEUE: "disable_tile_queue",
    PassConfigKey.TEGULA_ALWAYS_STREAM_K: "always_stream_k",
}


def _members() -> dict[str, str]:
    return {key.name: key.value for key in PassConfigKey} | tilelang_keys.MEMBERS


def _meant_by(key: str) -> str | None:
    """The known key that an unknown one misspells, if there is one."""
    members, (prefix, _, name) = _members(), key.rpartition(".")
    if key in members.values() or key in tilelang_keys.STRINGS:
        return None
    if prefix and not spelling.nearest(prefix, _PREFIXES):
        return None
    # A key may also be remembered by its member's name, or by the name of its switch.
    spellings = {switch: str(known) for known, switch in _SWITCHES.items()}
    for member, known in members.items():
        for variant in (known, known.rpartition(".")[2], member, member.partition("_")[2]):
            spellings.setdefault(variant, known)
    return spellings.get(spelling.nearest(name, spellings) or "")


def _check(pass_configs: Any) -> None:
    if not isinstance(pass_configs, Mapping):
        raise TypeError(f"pass_configs is a dict, not {pass_configs!r}")
    for key, value in pass_configs.items():
        if isinstance(key, str) and (meant := _meant_by(key)):
            raise spelling.misspelt("pass_configs", key, meant)
        if key in _SWITCHES and isinstance(value, str):
            raise TypeError(f"'{key}' of pass_configs is True or False, not the text {value!r}")


def switches(pass_configs: Mapping[str, Any] | None) -> tuple[str, ...]:
    """The entries of the module's `tile.options`."""
    if pass_configs is None:
        return ()
    _check(pass_configs)
    return tuple(switch for key, switch in _SWITCHES.items() if pass_configs.get(key))


def register_usage_level(pass_configs: Mapping[str, Any] | None) -> int | None:
    level = (pass_configs or {}).get(PassConfigKey.TL_PTXAS_REGISTER_USAGE_LEVEL)
    if level is not None and (type(level) is not int or not 0 <= level <= 10):
        raise ValueError(f"TL_PTXAS_REGISTER_USAGE_LEVEL is an int from 0 to 10, not {level!r}")
    return level


def with_compile_flags(pass_configs: Any, flags: Any) -> Any:
    """As in TileLang, `compile_flags` is short for one of the `pass_configs`."""
    if not flags:
        return pass_configs
    _check(pass_configs or {})
    earlier = (pass_configs or {}).get(COMPILE_FLAGS)
    return {**(pass_configs or {}), COMPILE_FLAGS: [*_listed(earlier), *_listed(flags)]}


def _listed(flags: Any) -> list[str]:
    return [flags] if isinstance(flags, str) else list(flags or ())


def cpp_flags(*groups: Any) -> tuple[str, ...]:
    """Those of nvcc's flags that say what a text of C++ means, as NVRTC spells them."""
    words = (word for group in groups for flags in _listed(group) for word in shlex.split(flags))
    kept = []
    for word in words:
        name, _, value = word.partition("=")
        if word in _PREPROCESSOR_FLAGS or name in _LONG_FORMS:
            kept.append(_LONG_FORMS.get(name, name) + (value or next(words, "")))
        elif word.startswith("-") and f"{word.lstrip('-')}=" in _LANGUAGE_FLAGS:
            kept.append(f"{word}={next(words, '')}")
        elif word.startswith(_PREPROCESSOR_FLAGS) or word.lstrip("-").startswith(_LANGUAGE_FLAGS):
            kept.append(word)
    return tuple(kept)
