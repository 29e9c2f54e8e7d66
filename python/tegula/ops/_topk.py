"""The largest or smallest elements of each row."""

# mypy: disable-error-code="valid-type"

from typing import Any

import torch

import tegula.language as T
from tegula.math import next_power_of_2
from tegula.ops._checks import FLOATS, check_count, check_dim, check_dtype, check_tensors
from tegula.ops._launch import chip_of, kernels
from tegula.ops._operands import dense, unbroadcast
from tegula.ops._operation import has_data, operation
from tegula.ops._rows import RowTile

# Up to these, taking the best element k times beats a radix selection.
_MOST_PICKS, _WIDEST_PICKING = 32, 4096
_DIGIT_BITS = 8
#: So many elements are sorted by one block.
_RUN = 2048
_SELECTING, _SELECTING_LONG = RowTile(1, 4096, 512), RowTile(1, 8192, 512)


def _key_type(dtype: torch.dtype) -> Any:
    return T.uint64 if dtype.itemsize == 8 else T.uint32


def _key(value: Any, largest: bool) -> Any:
    """An unsigned integer of no more bits that is greater for a better value. NaN is largest."""
    count = value.dtype.bits
    key_type = _key_type(value.dtype.as_torch())
    bits = T.reinterpret(value, f"uint{count}").astype(key_type)
    sign, ones = key_type(1 << (count - 1)), key_type((1 << count) - 1)
    if value.dtype in (T.int32, T.int64):
        key = bits ^ sign
    else:
        # Negating, unlike inverting, gives both zeros one key.
        key = T.if_then_else(bits < sign, bits + sign, -bits & ones)
        key = T.if_then_else(T.isnan(value), ones, key)
    return key if largest else key ^ ones


@kernels()
def _pick(dtype: torch.dtype, largest: bool, tile: RowTile) -> Any:
    rows, width = T.dynamic("rows, width")
    total = T.dynamic("total", "int64")
    shape, key_type = (tile.rows, tile.columns), _key_type(dtype)

    @T.prim_func
    def pick(
        X: T.Tensor((rows, width), dtype),
        Values: T.Tensor(total, dtype),
        Indices: T.Tensor(total, T.int64),
        k: T.int32,
    ) -> None:
        with T.Kernel(T.ceildiv(rows, tile.rows), threads=tile.threads) as block:
            keys = T.alloc_fragment(shape, key_type)
            # An element that is taken, or past the end, has the worst key and no place.
            places = T.alloc_fragment(shape, T.int32)
            rivals = T.alloc_fragment(shape, T.int32)
            best = T.alloc_fragment(tile.rows, key_type)
            winner = T.alloc_fragment(tile.rows, T.int32)
            winners = T.alloc_shared((tile.rows, _MOST_PICKS), T.int32)
            row, worst = block * tile.rows, key_type(0)
            for i, j in T.Parallel(*shape):
                key = _key(X[row + i, j], largest)
                keys[i, j] = key if j < width else worst
                places[i, j] = j
            # The bound spares `winners` a test of its index.
            for rank in range(T.min(k, _MOST_PICKS)):
                T.reduce_max(keys, best)
                for i, j in T.Parallel(*shape):
                    rivals[i, j] = places[i, j] if keys[i, j] == best[i] else width
                T.reduce_min(rivals, winner)
                for i, j in T.Parallel(*shape):
                    if j == winner[i]:
                        keys[i, j], places[i, j] = worst, width
                T.copy(winner, winners[:, rank])
            for i, rank in T.Parallel(tile.rows, _MOST_PICKS):
                if rank < k:
                    at = T.int64(row + i) * k + rank
                    Values[at], Indices[at] = X[row + i, winners[i, rank]], winners[i, rank]

    return pick


@kernels()
def _select(dtype: torch.dtype, largest: bool, tile: RowTile) -> Any:
    """Finds the k-th best key digit by digit, then gathers what reaches it."""
    rows, width = T.dynamic("rows, width")
    total = T.dynamic("total", "int64")
    key_type, chunk, radix = _key_type(dtype), tile.columns, 1 << _DIGIT_BITS
    # One scan counts both the elements above the threshold and those that equal it.
    tie = 2 * chunk

    @T.prim_func
    def select(
        X: T.Tensor((rows, width), dtype),
        Values: T.Tensor(total, dtype),
        Indices: T.Tensor(total, T.int64),
        k: T.int32,
    ) -> None:
        with T.Kernel(rows, threads=tile.threads) as row:
            counts = T.alloc_shared(radix, T.int32)
            at_least = T.alloc_shared(radix, T.int32)
            reached = T.alloc_fragment(radix, T.int32)
            digit = T.alloc_fragment(1, T.int32)
            x = T.alloc_fragment(chunk, dtype)
            marks = T.alloc_fragment(chunk, T.int32)
            ranks = T.alloc_fragment(chunk, T.int32)
            marked = T.alloc_fragment(1, T.int32)

            # `ties` of the keys that start with `threshold` are still wanted.
            threshold, ties = key_type(0), k
            for shift in range(8 * dtype.itemsize - _DIGIT_BITS, -1, -_DIGIT_BITS):
                T.clear(counts)
                for step in range(T.ceildiv(width, chunk)):
                    T.copy(X[row, step * chunk], x)
                    for j in T.Parallel(chunk):
                        head = _key(x[j], largest) >> shift
                        if step * chunk + j < width and head >> _DIGIT_BITS == threshold:
                            T.atomic_add(counts[T.int32(head & (radix - 1))], 1)
                T.cumsum(counts, at_least, reverse=True)
                for d in T.Parallel(radix):
                    reached[d] = d if at_least[d] >= ties else 0
                T.reduce_max(reached, digit)
                ties -= at_least[digit[0]] - counts[digit[0]]
                threshold = threshold << _DIGIT_BITS | key_type(digit[0])

            next_above, next_tie = 0, T.int32(k) - ties
            for step in range(T.ceildiv(width, chunk)):
                T.copy(X[row, step * chunk], x)
                for j in T.Parallel(chunk):
                    key = _key(x[j], largest)
                    mark = 1 if key > threshold else tie if key == threshold else 0
                    marks[j] = mark if step * chunk + j < width else 0
                T.cumsum(marks, ranks)
                T.reduce_sum(marks, marked)
                for j in T.Parallel(chunk):
                    end = (
                        next_above + ranks[j] % tie if marks[j] == 1 else next_tie + ranks[j] // tie
                    )
                    if marks[j] != 0 and end <= k:
                        at = T.int64(row) * k + end - 1
                        Values[at], Indices[at] = x[j], step * chunk + j
                next_above += marked[0] % tie
                next_tie += marked[0] // tie

    return select


@kernels()
def _sort_runs(dtype: torch.dtype, largest: bool) -> Any:
    """A stable, bitonic sort of each run of a row."""
    total, key_type, run = T.dynamic("total", "int64"), _key_type(dtype), _RUN

    @T.prim_func
    def sort_runs(
        Values: T.Tensor(total, dtype),
        Indices: T.Tensor(total, T.int64),
        SortedValues: T.Tensor(total, dtype),
        SortedIndices: T.Tensor(total, T.int64),
        rows: T.int32,
        k: T.int32,
    ) -> None:
        runs = T.ceildiv(k, run)
        with T.Kernel(rows * runs, threads=512) as block:
            keys, places = T.alloc_fragment(run, key_type), T.alloc_fragment(run, T.int32)
            all_keys, all_places = T.alloc_shared(run, key_type), T.alloc_shared(run, T.int32)
            first = block % runs * run
            origin = T.int64(block // runs) * k + first
            for i in T.Parallel(run):
                keys[i] = _key(Values[origin + i], largest) if i < k - first else 0
                places[i] = i
            for level in range(32 - T.clz(T.min(run, k - first) - 1)):
                for step in range(level + 1):
                    T.copy(keys, all_keys)
                    T.copy(places, all_places)
                    distance = 1 << level - step
                    for i in T.Parallel(run):
                        partner = (i ^ distance) & (run - 1)
                        key, place = all_keys[partner], all_places[partner]
                        is_better = (key > keys[i]) | ((key == keys[i]) & (place < places[i]))
                        wants_better = (i & distance == 0) == (i & (2 << level) == 0)
                        if is_better == wants_better:
                            keys[i], places[i] = key, place
            for i in T.Parallel(run):
                if i < k - first:
                    SortedValues[origin + i] = Values[origin + places[i]]
                    SortedIndices[origin + i] = Indices[origin + places[i]]

    return sort_runs


@kernels()
def _merge_runs(dtype: torch.dtype, largest: bool) -> Any:
    """Each element finds by bisection how many of each sorted run go before it."""
    total, threads, run = T.dynamic("total", "int64"), 256, _RUN

    @T.prim_func
    def merge_runs(
        Values: T.Tensor(total, dtype),
        Indices: T.Tensor(total, T.int64),
        SortedValues: T.Tensor(total, dtype),
        SortedIndices: T.Tensor(total, T.int64),
        rows: T.int32,
        k: T.int32,
    ) -> None:
        pieces = T.ceildiv(k, threads)
        with T.Kernel(rows * pieces, threads=threads) as block:
            origin, first = T.int64(block // pieces) * k, block % pieces * threads
            for i in T.Parallel(threads):
                if i < k - first:
                    own, rank = _key(Values[origin + first + i], largest), 0
                    for start in range(0, k, run):
                        before = 0
                        for level in range(run.bit_length()):
                            count = before + (run >> level)
                            if count <= T.min(run, k - start):
                                other = start + count - 1
                                key = _key(Values[origin + other], largest)
                                if (key > own) | ((key == own) & (other < first + i)):
                                    before = count
                        rank += before
                    SortedValues[origin + rank] = Values[origin + first + i]
                    SortedIndices[origin + rank] = Indices[origin + first + i]

    return merge_runs


def _fill(
    x: torch.Tensor, values: torch.Tensor, indices: torch.Tensor, largest: bool, is_sorted: bool
) -> None:
    chip, width, k = chip_of(x), x.shape[-1], values.shape[-1]
    x, outputs = x.view(-1, width), (values.view(-1), indices.view(-1))
    selecting = _SELECTING if width <= _SELECTING.columns else _SELECTING_LONG
    if k <= _MOST_PICKS and width <= _WIDEST_PICKING:
        columns = max(32, next_power_of_2(width))
        tile = RowTile(max(1, 1024 // columns), columns, max(128, columns // 16))
        _pick(chip, x.dtype, largest, tile)(x, *outputs, k)
    elif is_sorted:
        spare = tuple(map(torch.empty_like, outputs))
        # Each step moves the elements to the other pair of tensors.
        first, second = (spare, outputs) if k <= _RUN else (outputs, spare)
        _select(chip, x.dtype, largest, selecting)(x, *first, k)
        _sort_runs(chip, x.dtype, largest)(*first, *second, len(x), k)
        if k > _RUN:
            _merge_runs(chip, x.dtype, largest)(*second, *first, len(x), k)
    else:
        _select(chip, x.dtype, largest, selecting)(x, *outputs, k)


def topk(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> torch.return_types.topk:
    """As `torch.topk`. Among equal elements, those of lower index come first."""
    return torch.return_types.topk(_topk(input, k, dim, largest, sorted))


def _gradients(
    _: set[str], d_values: torch.Tensor, *results: torch.Tensor, **arguments: Any
) -> dict[str, torch.Tensor | None]:
    zeros = d_values.new_zeros(arguments["input"].shape)
    return {"input": zeros.scatter(arguments["dim"], results[-1], d_values)}


@operation(_gradients)
def _topk(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[torch.Tensor, torch.Tensor]:
    check_tensors("topk", input=input)
    check_dtype("topk", "input", input.dtype, (*FLOATS, torch.int32, torch.int64))
    check_count("topk", "k", k, 0)
    is_last = check_dim("topk", input, dim)
    x = torch.atleast_1d(input) if is_last else input.transpose(dim, -1)
    *batch, width = x.shape
    if k > width:
        raise ValueError(f"topk: 'k' is {k}, but 'input' has only {width} elements along {dim}")
    x = unbroadcast(x, len(batch)) if has_data(x) else x
    values, indices = (
        x.new_empty((*x.shape[:-1], k), dtype=each) for each in (x.dtype, torch.int64)
    )
    if has_data(x) and values.numel():
        _fill(dense(x), values, indices, bool(largest), sorted)
    if x.shape[:-1] != tuple(batch):
        values, indices = (each.expand(*batch, k).contiguous() for each in (values, indices))
    if input.dim() == 0 and k:
        return values[0], indices[0]
    if is_last:
        return values, indices
    return values.transpose(dim, -1).contiguous(), indices.transpose(dim, -1).contiguous()
