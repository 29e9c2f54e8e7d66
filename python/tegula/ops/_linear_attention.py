"""Linear attention with a decaying state, as in Mamba-2, computed a chunk at a time."""

# A kernel's annotations are values, which mypy cannot read as types.
# mypy: disable-error-code="valid-type"

from typing import Any, NamedTuple

import torch

import tegula.language as T
from tegula._compiler.chips import CHIPS
from tegula.ops._autocast import lower_precision
from tegula.ops._checks import HALVES, check_dtype, check_shape, check_tensors
from tegula.ops._float16 import largest_of, multiply, unit_for
from tegula.ops._launch import chip_of, kernels
from tegula.ops._linear_attention_gradients import gradients
from tegula.ops._online_softmax import LOG2_E
from tegula.ops._operands import aligned_matrices, dense, unbroadcast
from tegula.ops._operation import has_data, operation
from tegula.ops._sequences import empty_heads, flat, round_up
from tegula.ops._tiles import broadcast, entry, strided

_WIDEST = 256
#: Two to this power is zero in float32. Stopping here keeps infinities out of the running sums.
_FORGET = -150.0


class Chunking(NamedTuple):
    steps: int
    #: How many of the values' columns a block takes.
    columns: int
    stages: int
    threads: int


def linear_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    log_decay: torch.Tensor,
    *,
    initial_state: torch.Tensor | None = None,
    return_state: bool = False,
) -> Any:
    """At each step t, `state = exp(log_decay[t]) * state + outer(k[t], v[t])` and `q[t] @ state`.

    `v` is [batch, heads, length, value width], and `log_decay` float32 [batch, heads, length]. `q`
    and `k` are [batch, groups, length, width], where consecutive heads share a group. The state is
    float32 [batch, heads, width, value width] and starts from zero by default. With `return_state`
    the result is a pair, whose second part is the last state.
    """
    out, state = _linear_attention(q, k, v, log_decay, initial_state)
    return (out, state) if return_state else out


def _gradients(*args: Any, **arguments: Any) -> dict[str, torch.Tensor | None]:
    return gradients(_linear_attention, _WIDEST, *args, **arguments)


@operation(_gradients, lower_precision("q", "k", "v", widened=("log_decay", "initial_state")))
def _linear_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    log_decay: torch.Tensor,
    initial_state: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    op = "linear_attention"
    check_tensors(
        op, "initial_state", q=q, k=k, v=v, log_decay=log_decay, initial_state=initial_state
    )
    check_shape(op, "q", q, ("batch", "groups", "length", "width"))
    batch, groups, length, width = q.shape
    check_shape(op, "k", k, q.shape)
    check_shape(op, "v", v, (batch, "heads", length, "value width"))
    _, heads, _, value_width = v.shape
    check_shape(op, "log_decay", log_decay, v.shape[:3])
    check_dtype(op, "q", q.dtype, (*HALVES, torch.float32))
    check_dtype(op, "k", k.dtype, [q.dtype])
    check_dtype(op, "v", v.dtype, [q.dtype])
    check_dtype(op, "log_decay", log_decay.dtype, [torch.float32])
    if not 1 <= width <= _WIDEST:
        raise ValueError(f"{op}: 'q' must be 1 to {_WIDEST} wide, not {width}")
    if heads // max(groups, 1) * groups != heads:
        raise ValueError(f"{op}: the {heads} heads of 'v' are no multiple of the {groups} of 'q'")

    state = log_decay.new_empty(batch, heads, width, value_width)
    if initial_state is not None:
        check_shape(op, "initial_state", initial_state, state.shape)
        check_dtype(op, "initial_state", initial_state.dtype, [torch.float32])
    out = empty_heads(v, value_width)
    if not (has_data(out) and out.numel()):
        return out, state.zero_() if initial_state is None else state.copy_(initial_state)
    chip, dtype = chip_of(q), q.dtype
    chunk = chunking(chip, dtype, width)
    if initial_state is None:
        initial_state = state.new_zeros(1, 1, width, value_width)
    initial = dense(unbroadcast(initial_state, 2))
    decay_shape = batch, heads, T.ceildiv(length, chunk.steps), chunk.steps
    decay = state.new_empty(decay_shape, dtype=_decay_type(dtype))
    q, k, v, log_decay = *map(aligned_matrices, (q, k, v)), flat(log_decay)
    accumulate(chip, chunk.steps, decay.dtype)(log_decay, decay.flatten(0, 1), length)
    scan(chip, dtype, width, value_width, chunk)(q, k, v, decay, initial, state, out, groups)
    recur(chip, dtype, width, value_width)(q, k, v, log_decay, initial, state, out, groups)
    return out, state


def _decay_type(dtype: torch.dtype) -> torch.dtype:
    """A decay is the difference of two running sums, which may each be in the thousands."""
    return torch.float64 if dtype == torch.float32 else torch.float32


def chunking(chip: str, dtype: torch.dtype, width: int) -> Chunking:
    if chip != "cpu" and CHIPS[chip].shared_bytes <= 64 * 1024:
        return Chunking(16, 16, 2, 64) if dtype == torch.float32 else Chunking(32, 32, 2, 128)
    if dtype == torch.float32:
        return Chunking(16, 32, 2, 128)
    return Chunking(64, 64 if width <= 128 else 32, 2, 4 * CHIPS[chip].warp_size)


@kernels()
def accumulate(steps: int, wide: torch.dtype) -> Any:
    """Gives each step the base-2 logarithm of the decay since the start of its chunk."""
    heads, chunks = T.dynamic("heads, chunks")
    at_once = 16

    @T.prim_func
    def accumulate_decay(
        LogDecay: T.Tensor(T.dynamic("decays", T.int64), T.float32),
        Decay: T.Tensor((heads, chunks, steps), wide),
        length: T.int32,
    ) -> None:
        with T.Kernel(heads * T.ceildiv(chunks, at_once), threads=128) as block:
            head, part = block % heads, block // heads
            decay = T.alloc_fragment((at_once, steps), wide)
            for i, j in T.Parallel(at_once, steps):
                t = (part * at_once + i) * steps + j
                exponent = LogDecay[T.int64(head) * length + t] * LOG2_E if t < length else 0
                decay[i, j] = _FORGET if exponent < _FORGET else exponent
            T.cumsum(decay, dim=1)
            T.copy(decay, Decay[head, part * at_once, 0])

    return accumulate_decay


@T.macro
def _round(values: Any, rounded: Any) -> Any:
    """Copies float32 values to the operands' dtype. Gives the unit that they have there."""
    if rounded.dtype != T.float16:
        T.copy(values, rounded)
        return 1
    unit = unit_for(largest_of(values))
    for i, j in T.Parallel(*values.shape):
        rounded[i, j] = values[i, j] * (1 / unit)
    return unit


@kernels(fast_math=True)
def scan(dtype: torch.dtype, width: int, value_width: int, chunk: Chunking) -> Any:
    """A block takes some columns of one head from start to end, with their state in registers."""
    batch, heads, length = T.dynamic("batch, heads, length")
    column_tiles, wide = T.ceildiv(value_width, chunk.columns), _decay_type(dtype)
    is_scaled = dtype == torch.float16

    @T.prim_func
    def linear_attention(
        Q: broadcast("q", 2, (length, width), dtype),
        K: broadcast("k", 2, (length, width), dtype),
        V: broadcast("v", 2, (length, value_width), dtype),
        Decay: T.Tensor((batch, heads, T.dynamic("chunks"), chunk.steps), wide),
        Initial: broadcast("initial", 2, (width, value_width), torch.float32),
        State: T.Tensor((batch, heads, width, value_width), T.float32),
        Out: strided("out", (batch, heads, length, value_width), dtype),
        groups: T.int32,
    ) -> None:
        with T.Kernel(batch * heads * column_tiles, threads=chunk.threads) as block:
            q = T.alloc_shared((chunk.steps, round_up(width, 64)), dtype)
            k = T.alloc_shared(q.shape, dtype)
            v = T.alloc_shared((chunk.steps, chunk.columns), dtype)
            decayed_v = T.alloc_shared(v.shape, dtype)
            decay = T.alloc_shared(chunk.steps, wide)
            state = T.alloc_fragment((q.shape[1], chunk.columns), T.float32)
            rounded_state = T.alloc_shared(state.shape, dtype)
            scores = T.alloc_fragment((chunk.steps, chunk.steps), T.float32)
            weights = T.alloc_fragment(scores.shape, dtype)
            out = T.alloc_fragment(v.shape, T.float32)
            rounded_out = T.alloc_shared(v.shape, dtype)

            head, column = block // column_tiles, block % column_tiles * chunk.columns
            b, h = head // heads, head % heads
            group = h // (heads // groups)
            T.copy(Initial[*entry(Initial, b, h), 0, column], state)
            for step in T.Pipelined(T.ceildiv(length, chunk.steps), num_stages=chunk.stages):
                first = step * chunk.steps
                T.copy(Q[*entry(Q, b, group), first, 0], q)
                T.copy(K[*entry(K, b, group), first, 0], k)
                T.copy(V[*entry(V, b, h), first, column], v)
                T.copy(Decay[b, h, step, :], decay)
                state_unit = _round(state, rounded_state)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True, precision="tf32x3")
                T.gemm(q, rounded_state, out, clear_accum=True, precision="tf32x3")

                whole, v_unit = decay[chunk.steps - 1], 1
                decayed = T.alloc_fragment(v.shape, T.float32) if is_scaled else decayed_v
                for i, j in T.Parallel(*v.shape):
                    decayed[i, j] = v[i, j] * T.exp2(T.float32(whole - decay[i]))
                if is_scaled:
                    v_unit = _round(decayed, decayed_v)
                for i, j in T.Parallel(*state.shape):
                    state[i, j] *= T.exp2(T.float32(whole)) / v_unit
                T.gemm(k, decayed_v, state, transpose_A=True, precision="tf32x3")
                multiply(state, v_unit)

                for i, j in T.Parallel(*scores.shape):
                    weight = scores[i, j] * T.exp2(T.float32(decay[i] - decay[j]))
                    scores[i, j] = weight if j <= i else 0
                # Each row has a unit of its own, so that no later step affects it.
                units = T.alloc_fragment(chunk.steps, T.float32)
                if is_scaled:
                    T.reduce_absmax(scores, units, dim=1)
                for i in T.Parallel(chunk.steps):
                    units[i] = unit_for(units[i]) if is_scaled else 1
                for i, j in T.Parallel(*scores.shape):
                    weights[i, j] = scores[i, j] * (1 / units[i])
                for i, j in T.Parallel(*out.shape):
                    out[i, j] *= T.exp2(T.float32(decay[i])) * state_unit * (1 / units[i])
                T.gemm(weights, v, out, precision="tf32x3")
                for i, j in T.Parallel(*out.shape):
                    out[i, j] *= units[i]
                T.copy(out, rounded_out)
                T.copy(rounded_out, Out[b, h, first, column])
            T.copy(state, State[b, h, 0, column])

    return linear_attention


@kernels()
def recur(dtype: torch.dtype, width: int, value_width: int) -> Any:
    """Works out again, a step at a time, the columns whose last state is not finite.

    Within a chunk, `scan` multiplies the values of later steps by zero, so an infinity or a NaN
    among them spoils the earlier steps too. Such a value stays in every row of the state.
    """
    batch, heads, length = T.dynamic("batch, heads, length")
    columns = 32
    column_tiles = T.ceildiv(value_width, columns)

    @T.prim_func
    def linear_recurrence(
        Q: broadcast("q", 2, (length, width), dtype),
        K: broadcast("k", 2, (length, width), dtype),
        V: broadcast("v", 2, (length, value_width), dtype),
        LogDecay: T.Tensor(T.dynamic("decays", T.int64), T.float32),
        Initial: broadcast("initial", 2, (width, value_width), torch.float32),
        State: T.Tensor((batch, heads, width, value_width), T.float32),
        Out: strided("out", (batch, heads, length, value_width), dtype),
        groups: T.int32,
    ) -> None:
        with T.Kernel(batch * heads * column_tiles, threads=256) as block:
            spoilt = T.alloc_fragment(columns, T.int32)
            any_spoilt = T.alloc_fragment(1, T.int32)
            head, column = block // column_tiles, block % column_tiles * columns
            b, h = head // heads, head % heads
            group = h // (heads // groups)
            for j in T.Parallel(columns):
                spoilt[j] = not T.isfinite(State[b, h, 0, column + j])
            T.reduce_max(spoilt, any_spoilt)
            if any_spoilt[0] != 0:
                state = T.alloc_fragment((round_up(width, 8), columns), T.float32)
                terms = T.alloc_fragment(state.shape, T.float32)
                out = T.alloc_fragment(columns, T.float32)
                T.copy(Initial[*entry(Initial, b, h), 0, column], state)
                for t in range(length):
                    decay = T.exp(LogDecay[T.int64(head) * length + t])
                    for i, j in T.Parallel(*state.shape):
                        q, k = (T.float32(X[*entry(X, b, group), t, i]) for X in (Q, K))
                        state[i, j] = decay * state[i, j] + k * V[*entry(V, b, h), t, column + j]
                        terms[i, j] = q * state[i, j] if i < width else 0
                    T.reduce_sum(terms, out, dim=0)
                    T.copy(out, Out[b, h, t, column])
                T.copy(state, State[b, h, 0, column])

    return linear_recurrence
