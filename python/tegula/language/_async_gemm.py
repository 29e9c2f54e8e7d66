"""Matrix products that an author issues, and waits for later."""

from collections.abc import Mapping
from typing import Any

from tegula._ir.buffer import as_int32
from tegula._ir.dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2, float32
from tegula._ir.trace import refuse
from tegula._mlir.dialects import _tile_ops_gen as tile
from tegula.language._annotations import also_called, with_annotations
from tegula.language._async_copy import pending_count
from tegula.language._barriers import arrive, barrier_of, explicit_trace
from tegula.language._cta_pairs import blackwell_trace, is_paired
from tegula.language._gemm import ON_TENSOR_MEMORY, GemmWarpPolicy, Product, Spaces
from tegula.language._tensor_memory import scale_factors

_ON_WARPGROUPS: Spaces = (("shared", "fragment"), ("shared",), ("fragment",))
#: The fewest elements of K that share a scale factor.
_SCALE_BLOCK = 32


def issue(product: Product, clear_accum: Any, policy: GemmWarpPolicy, **options: Any) -> None:
    """Leaves the product in flight on the warpgroups, where that can be done."""
    # A narrower sum passes through a wide one, from which it can be taken only once that is done.
    is_async = product.operands[2].dtype.bits >= 32
    product.emit(clear_accum, policy, is_async=is_async, **options)
    if not is_async:
        # It leaves no group in flight, so a later wait's count would let an earlier one pass.
        wait_wgmma(0)


@with_annotations
def wgmma_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    precision: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Issues `T.gemm` as one group of warpgroup instructions, and does not wait."""
    explicit_trace("T.wgmma_gemm")
    product = Product("T.wgmma_gemm", (A, B, C), _ON_WARPGROUPS, transpose_A, transpose_B)
    product.check_types()
    issue(product, clear_accum, policy, precision=precision)


@also_called(id="n", num_mma="n")
def wait_wgmma(n: int) -> None:
    """Waits until at most `n` groups of `wgmma_gemm` are in flight."""
    explicit_trace("T.wait_wgmma").emit(tile.GemmWaitOp, pending_count(n, "T.wait_wgmma"), [])


def tcgen05_mma_arrive(mbar: Any, arrive_2cta: bool = False) -> None:
    """One arrival when the gemms issued so far have finished, in both blocks if asked."""
    barrier = barrier_of(mbar, "mbar")
    arrive("pair_gemms" if is_paired(arrive_2cta, "arrive_2cta") else "gemms", barrier)


@with_annotations
def tcgen05_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    mbar: Any,
    use_2cta: bool = False,
    precision: str | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """Issues `T.gemm` into tensor memory, and does not wait. Its end is one arrival on `mbar`."""
    what = "T.tcgen05_gemm"
    blackwell_trace(what)
    pair = is_paired(use_2cta, "use_2cta")
    product = Product(what, (A, B, C), ON_TENSOR_MEMORY, transpose_A, transpose_B, pair)
    product.check_types()
    product.emit(clear_accum, policy, precision=precision, is_async=True)
    if mbar is not None:
        tcgen05_mma_arrive(mbar, pair)


def _check_scaled_types(product: Product, granularity: list[int]) -> None:
    a, b, c = product.operands
    are_fp4 = a.dtype == b.dtype == float4_e2m1fn
    are_fp8 = all(each.dtype in (float8_e4m3fn, float8_e5m2) for each in (a, b))
    if not (are_fp4 or are_fp8) or c.dtype != float32:
        raise TypeError(
            "a block-scaled gemm multiplies two fp8 or two fp4 operands into float32, not "
            f"{a.dtype} and {b.dtype} into {c.dtype}"
        )
    if not all(isinstance(n, int) and 0 < n < 2**31 and n % _SCALE_BLOCK == 0 for n in granularity):
        raise ValueError(
            f"the scales' granularities are static multiples of {_SCALE_BLOCK}, not {granularity}"
        )
    if are_fp4 and (product.transposes != (False, True) or set(granularity) != {_SCALE_BLOCK}):
        raise refuse(
            "fp4 operands need K as their last dimension, so transpose_B and no transpose_A, and "
            f"granularities of {_SCALE_BLOCK}"
        )


@with_annotations
def tcgen05_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA_tmem: Any,
    SFB_tmem: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = False,
    wg_wait: int = 0,
    mbar: Any = None,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    use_2cta: bool = False,
    annotations: Mapping[str, Any] | None = None,
) -> None:
    """`tcgen05_gemm` of fp8 or fp4, with a power of two for each run of a row along K."""
    what, granularity = "T.tcgen05_gemm_blockscaled", [sf_a_granularity_k, sf_b_granularity_k]
    blackwell_trace(what)
    if mbar is None:
        raise refuse(f"{what} needs `mbar`, on which it says that it has finished; pass one")
    pair = is_paired(use_2cta, "use_2cta")
    product = Product(what, (A, B, C), ON_TENSOR_MEMORY, transpose_A, transpose_B, pair)
    _check_scaled_types(product, granularity)
    product.emit(
        clear_accum,
        scales=[scale_factors(SFA_tmem, "SFA_tmem")[0], scale_factors(SFB_tmem, "SFB_tmem")[0]],
        scale_start=as_int32(k_start, "k_start").value(),
        granularity=granularity,
        is_async=True,
    )
    tcgen05_mma_arrive(mbar, pair)
