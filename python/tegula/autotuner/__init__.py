"""Finds the fastest of a kernel's configurations."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self

from tegula._frontend import methods
from tegula._runtime import jit
from tegula.autotuner._function import (
    AutotuneResult,
    Configs,
    TunedFunction,
    get_autotune_inputs,
    set_autotune_inputs,
)
from tegula.autotuner._settings import Settings

__all__ = ["AutoTuner", "AutotuneResult", "autotune", "get_autotune_inputs", "set_autotune_inputs"]

#: TileLang's ways of scheduling its compiles. Here they all run at once, before any timing.
_SCHEDULING = ("use_pipeline", "enable_grouped_compile", "group_compile_size")
#: The options of TileLang's `AutoTuner.run` that are refused, with the way forward.
_REFUSED = {
    "benchmark_devices": "pass an executor whose workers each have a GPU",
    "benchmark_multi_gpu": "pass an executor whose workers each have a GPU",
    "on_trial": "read the result's `trials`, or pass a function as `progress`",
}


def autotune(
    configs: Configs, *, do_not_specialize: Iterable[str] | None = None, **settings: Any
) -> Callable[[Any], TunedFunction]:
    """Goes above `@tegula.jit`. A call then uses the fastest of `configs` for its shapes.

    `configs` is a list of dicts of static parameters, or a function of the call's arguments that
    gives one. A change in the parameters of `do_not_specialize` does not tune again. The settings
    are `warmup`, `rep`, `timeout`, `backend`, `early_stop` and `early_stop_factor` for timing;
    `supply_prog`, `supply_type` and `cache_input_tensors` for inputs; `ref_prog`, `rtol`, `atol`,
    `max_mismatched_ratio`, `skip_check` and `manual_check_prog` for checking; and `executor`,
    `num_workers` and `progress`.
    """
    if isinstance(configs, jit.LazyFunction | jit.EagerFunction):
        raise TypeError("autotune needs its configurations, as in @tegula.autotune(configs=[...])")
    checked = Settings(**settings)
    is_one_name = isinstance(do_not_specialize, str)
    ignored = (str(do_not_specialize),) if is_one_name else tuple(do_not_specialize or ())

    def decorate(function: Any) -> TunedFunction:
        if not isinstance(function, jit.LazyFunction | jit.EagerFunction):
            raise TypeError(f"@tegula.autotune goes above @tegula.jit, but is above {function!r}")
        return TunedFunction(function, configs, checked, ignored)

    return lambda function: methods.decorate_any(function, decorate)


class AutoTuner:
    """Tunes a function that takes a configuration's values and returns a `T.prim_func`."""

    def __init__(self, kernel: Callable[..., Any], configs: Configs) -> None:
        self._options: dict[str, Any] = {}
        if isinstance(kernel, jit.LazyFunction):
            self._options, kernel = dict(kernel._options), kernel._factory
        self._kernel, self._settings = kernel, Settings()
        # An iterator would be spent after one run.
        self._configs = list(configs) if isinstance(configs, Iterable) else configs

    @classmethod
    def from_kernel(cls, kernel: Callable[..., Any], configs: Configs) -> Self:
        """The same as the constructor."""
        return cls(kernel, configs)

    def set_compile_args(self, out_idx: Any = None, **options: Any) -> Self:
        """Takes the options of `tegula.compile`."""
        inspect.signature(jit.compile).bind(None, **options)
        self._options |= options if out_idx is None else {"out_idx": out_idx, **options}
        return self

    def set_profile_args(self, **settings: Any) -> Self:
        """Takes the settings of `autotune`."""
        self._settings = dataclasses.replace(self._settings, **settings)
        return self

    def run(
        self, warmup: float | None = None, rep: float | None = None, **settings: Any
    ) -> AutotuneResult:
        """Tunes, unless there is a record. Its settings replace those of `set_profile_args`."""
        for name, instead in _REFUSED.items():
            if settings.pop(name, None):
                raise TypeError(f"only TileLang's tuner has '{name}'; {instead}")
        settings = {name: x for name, x in settings.items() if name not in _SCHEDULING}
        settings |= {n: x for n, x in {"warmup": warmup, "rep": rep}.items() if x is not None}
        function = jit.LazyFunction(self._kernel, self._options)
        chosen = dataclasses.replace(self._settings, **settings)
        return TunedFunction(function, self._configs, chosen).tune()

    __call__ = run
