import pytest
import torch

from ops.harness import run
from ops.test_attention import BRAIN, HALF, SINGLE, check_forward
from ops.test_attention_features import FASTEST, reference
from tegula import ops


def check(target, lengths, queries, heads, k_heads, widths, page_size, dtype, **options):
    """Whatever a sequence does not own, or its window has left behind, is NaN."""
    listed = -(-max(lengths) // page_size) + 1
    table = torch.randperm(len(lengths) * listed).view(-1, listed).int()
    caches = [
        torch.full((table.numel(), page_size, k_heads, n), torch.nan).to(dtype) for n in widths
    ]
    q, tokens = torch.randn(len(lengths), queries, heads, widths[0]).to(dtype), []
    for pages, length in zip(table, lengths, strict=True):
        tokens.append([torch.randn(length, k_heads, n).to(dtype) for n in widths])
        at = torch.arange(length)[max(0, length - queries + 1 - options.get("window", length)) :]
        for cache, x in zip(caches, tokens[-1], strict=True):
            cache[pages[at // page_size], at % page_size] = x[at]
    arguments = q[:, 0] if queries == 1 else q, *caches, table, torch.tensor(lengths).int()
    out, lse = run(target, ops.paged_attention, *arguments, return_lse=True, **options)
    assert out.shape[:-1] == lse.shape == arguments[0].shape[:-1]
    for b, (k, v) in enumerate(tokens):
        own = q[b], k, v, out[b].view(queries, heads, -1), lse[b].view(queries, heads)
        own = [x.transpose(0, 1) for x in own]
        check_forward(own[3:], reference(*own[:3], causal=True, **options))


def test_a_step_of_decoding(target):
    check(target, [150, 0], 1, 4, 1, (64, 64), 16, BRAIN)


def test_several_queries_in_a_window(target):
    check(target, [200], 5, 4, 1, (128, 40), 7, HALF, window=90, softcap=2.0)


@pytest.mark.parametrize("dtype", [HALF, SINGLE], ids=str)
@pytest.mark.parametrize("page_size, width", [(1, 20), (256, 256)])
def test_uneven_sequences(dtype, page_size, width):
    check(FASTEST, [1, 3000, 2, 257], 3, 6, 2, (width, width), page_size, dtype, scale=0.1)


def test_a_batch_that_fills_the_chip_is_not_split():
    check(FASTEST, [40] * 70, 1, 4, 4, (16, 16), 16, HALF)


def test_a_page_outside_the_cache_is_refused():
    q, cache = torch.randn(1, 2, 8), torch.randn(3, 4, 2, 8)
    with pytest.raises(ValueError, match="uses a page outside"):
        ops.paged_attention(q, cache, cache, torch.tensor([[0, 3]]).int(), torch.tensor([5]).int())
