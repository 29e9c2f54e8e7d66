"""Statements that advise a compiler. None of them can change a result."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import Buffer
from tegula._ir.dtypes import int64
from tegula._ir.expr import is_number
from tegula._ir.trace import current_trace, value_type
from tegula._mlir import ir


def _wish(what: str, name: str, count: Any, *, least: int = 0) -> None:
    """Outside a kernel, it is for the next one."""
    trace = current_trace(what)
    if not isinstance(count, int) or count < 0:
        raise ValueError(f"{what} takes a static int, zero or more, not {count!r}")
    if count >= least:
        wishes = trace.wishes if trace.kernel is None else trace.kernel.attributes
        wishes[name] = ir.IntegerAttr.get(value_type(int64), min(count, 1 << 16))


def annotate_min_blocks_per_sm(n: int) -> None:
    """Limits each thread's registers so that `n` blocks fit a multiprocessor."""
    _wish("T.annotate_min_blocks_per_sm", "min_blocks", n, least=1)


def annotate_producer_reg_dealloc(reg_count: int = 24) -> None:
    """The registers of the warps that the compiler adds to load."""
    _wish("T.annotate_producer_reg_dealloc", "producer_registers", reg_count)


def annotate_consumer_reg_alloc(reg_count: int = 240) -> None:
    """The registers of the warps that compute, where others load for them."""
    _wish("T.annotate_consumer_reg_alloc", "consumer_registers", reg_count)


def annotate_l2_hit_ratio(l2_hit_ratio_map: Mapping[Buffer, float]) -> None:
    """A hint on how much of each tensor should stay in L2."""
    current_trace("T.annotate_l2_hit_ratio")
    if not isinstance(l2_hit_ratio_map, Mapping) or not all(
        isinstance(tensor, Buffer) and tensor._space == "global" and is_number(ratio)
        for tensor, ratio in l2_hit_ratio_map.items()
    ):
        raise TypeError(
            "T.annotate_l2_hit_ratio takes a dict from global tensors to static numbers"
        )


def no_set_max_nreg() -> None:
    """Keeps the compiler from moving registers between the warps that load and the others."""
    _wish("a register hint", "producer_registers", 0)


def evaluate(value: Any) -> None:
    """Makes a statement of an expression. Its effects took place when it was evaluated."""
    current_trace("T.evaluate")


def likely(cond: Any) -> Any:
    """The condition itself."""
    return cond


def warpgroup_arrive() -> None:
    """Has no effect, since each `T.wgmma_gemm` has this fence before it."""
    current_trace("T.warpgroup_arrive")


def warpgroup_fence_operand(
    buffer_or_ptr: Any, offset: Any = 0, num_regs: Any = None, dtype: Any = None
) -> None:
    """Has no effect, since no use of an accumulator is moved across its gemm or its wait."""
    current_trace("T.warpgroup_fence_operand")


def sblock(name: str = "") -> contextlib.AbstractContextManager[None]:
    """A `with` that groups statements. A `T.annotate_safe_value` inside ends with it."""
    return current_trace("T.sblock").annotation_scope()


def reads(*regions: Any) -> None:
    """Tells TVM's passes what a `T.sblock` reads."""
    current_trace("T.reads")


def writes(*regions: Any) -> None:
    """Tells TVM's passes what a `T.sblock` writes."""
    current_trace("T.writes")
