"""The options of tuning."""

import copy
import dataclasses
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Literal

from tegula._profiling.supply import TensorSupplyType


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/tuning.md describes each."""

    warmup: float = 25
    rep: float = 100
    timeout: float = 100
    ref_prog: Callable[..., Any] | None = None
    supply_prog: Callable[..., Any] | None = None
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    manual_check_prog: Callable[..., Any] | None = None
    cache_input_tensors: bool = False
    early_stop: bool = False
    early_stop_factor: float = 2.0
    backend: Literal["event", "cupti", "cudagraph"] = "event"
    executor: Executor | None = None
    num_workers: int | None = None
    progress: bool | Callable[[int, int], object] = True

    def __post_init__(self) -> None:
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError(
                f"executor is a concurrent.futures.Executor, not {self.executor!r}; for Dask, pass "
                "client.get_executor()"
            )
        if self.backend not in ("event", "cupti", "cudagraph"):
            raise ValueError(f"backend is 'event', 'cupti' or 'cudagraph', not {self.backend!r}")
        if not self.timeout > 0:
            raise ValueError(f"timeout is a number of seconds above 0, not {self.timeout!r}")
        if not self.early_stop_factor >= 1:
            raise ValueError(f"early_stop_factor is at least 1, not {self.early_stop_factor!r}")
        if self.num_workers is not None and self.num_workers < 1:
            raise ValueError(f"num_workers is at least 1, not {self.num_workers!r}")
        if self.manual_check_prog and not self.ref_prog and not self.skip_check:
            raise ValueError("manual_check_prog compares with the outputs of ref_prog; pass both")

    @property
    def checks_results(self) -> bool:
        return self.ref_prog is not None and not self.skip_check

    def for_worker(self) -> "Settings":
        """Without what only the caller uses, which might not pickle."""
        # A copy is not checked again, and a worker's manual_check_prog needs no ref_prog.
        lean = copy.copy(self)
        vars(lean).update(ref_prog=None, supply_prog=None, executor=None, progress=False)
        return lean
