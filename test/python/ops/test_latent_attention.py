import pytest
import torch

from ops.harness import assert_within, kernels_of, run
from ops.softmax_reference import Attention
from support import has_remark
from tegula import ops


def paged(lengths, heads, page_size, width=576, dtype=torch.bfloat16):
    """Shuffled pages, with NaN in every unused slot and nonsense in every unused table entry."""
    listed = -(-max(lengths) // page_size) + 1
    tokens = torch.randn(len(lengths), listed * page_size, width).to(dtype)
    table = torch.randperm(len(lengths) * listed, dtype=torch.int32).view(-1, listed)
    lengths = torch.tensor(lengths, dtype=torch.int32)
    is_used = torch.arange(listed * page_size) < lengths[:, None]
    cache = torch.empty(table.numel(), page_size, width, dtype=dtype)
    cache[table] = tokens.masked_fill(~is_used[..., None], torch.nan).unflatten(1, (listed, -1))
    table[~is_used[:, ::page_size]] = 2**31 - 1
    q = torch.randn(len(lengths), heads, width).to(dtype)
    return (q, cache, table, lengths), tokens, is_used


def check(results, q, keys, is_used, value_width=512, scale=None):
    exact = Attention(q, keys, keys[..., :value_width], is_used[:, None], scale)
    assert_within(results[0], *exact.out)
    assert_within(results[1], *exact.lse)


def test_decode(target):
    arguments, tokens, is_used = paged([70, 0], heads=5, page_size=64)
    results = run(target, ops.mla_decode, *arguments, return_lse=True)
    check(results, arguments[0], tokens, is_used)


@pytest.mark.parametrize(("page_size", "width"), [(128, 48), (7, 64), (1, 40)])
def test_decode_in_splits(target, page_size, width):
    arguments, tokens, is_used = paged([261, 3, 0], 2, page_size, width, torch.float16)
    options = {"value_width": 40, "scale": 0.3}
    assert len(kernels_of(target.name, ops.mla_decode, *arguments, **options)) == 2
    results = run(target, ops.mla_decode, *arguments, return_lse=True, **options)
    check(results, arguments[0], tokens, is_used, **options)


def test_decode_of_views_with_more_heads_than_a_tile(target):
    (q, cache, table, lengths), tokens, is_used = paged([9], 67, 128, 48, torch.float16)
    q = q.mT.contiguous().mT
    cache = torch.stack([cache, cache * torch.nan], 1)[:, 0]
    table = torch.stack([table, table + 1], -1)[..., 0]
    results = run(target, ops.mla_decode, q, cache, table, lengths, value_width=40, return_lse=True)
    check(results, q, tokens, is_used, 40)


@pytest.mark.parametrize(("count", "width", "value_width"), [(67, 576, 512), (259, 48, 32)])
def test_gathered(target, count, width, value_width):
    q, latents = torch.randn(2, 3, width).half(), torch.randn(50, width).half()
    latents[0] = latents[-1] = torch.nan
    indices = torch.randint(1, 49, (2, count), dtype=torch.int32)
    indices[0, 3:7] = torch.tensor([-1, 50, 2**31 - 1, -(2**31)])
    indices[1] = -1
    options = {"value_width": value_width, "return_lse": True}
    results = run(target, ops.gathered_attention, q, latents, indices, **options)
    is_valid = (indices >= 0) & (indices < 50)
    check(results, q, latents[indices.where(is_valid, 1)], is_valid, value_width)


@pytest.mark.parametrize("sizes", [(0, 2, 4, 3), (2, 0, 4, 3), (2, 2, 0, 3), (2, 2, 4, 0)])
def test_empty(target, sizes):
    queries, heads, keys, count = sizes
    q, latents = torch.randn(queries, heads, 576).half(), torch.randn(keys, 576).half()
    indices = torch.zeros(queries, count, dtype=torch.int32)
    out, lse = run(target, ops.gathered_attention, q, latents, indices, return_lse=True)
    assert torch.equal(out, q.new_zeros(queries, heads, 512)) and (lse == -torch.inf).all()


@pytest.mark.parametrize("chip", ["sm_89", "sm_90a"])
def test_new_sizes_need_no_new_kernels(chip):
    (first,) = kernels_of(chip, ops.mla_decode, *paged([1], 128, 64)[0])
    assert kernels_of(chip, ops.mla_decode, *paged([900, 5, 7], 128, 64)[0])[0] is first
    assert has_remark(first, "pipelined", stages=2)


def test_bad_arguments():
    (q, cache, table, lengths), _, _ = paged([5, 9], 2, 8)
    for arguments, error, message in [
        ((q.float(), cache, table, lengths), TypeError, "'q' must be float16 or bfloat16"),
        ((q[..., :128], cache, table, lengths), ValueError, "'q' must be 512 to 576 wide"),
        ((q, cache[..., :512], table, lengths), ValueError, "'cache' must have the shape"),
        ((q, cache, table.long(), lengths), TypeError, "'page_table' must be int32"),
        ((q, cache, table, lengths[:1]), ValueError, "'lengths' must have the shape"),
        ((q, cache, table, lengths + 20), ValueError, "'lengths' must lie between 0 and the 24"),
        ((q, cache, table, lengths + 8), ValueError, "'page_table' uses a page outside"),
        ((q.clone().requires_grad_(), cache, table, lengths), NotImplementedError, "no gradient"),
    ]:
        with pytest.raises(error, match=message):
            ops.mla_decode(*arguments)
    with pytest.raises(ValueError, match=r"'indices' must have the shape \[2, count\]"):
        ops.gathered_attention(q, cache[0], table[:1])
