"""What can be held of the benchmarked kernels' speed without a GPU."""

import collections
import heapq
import re
import runpy
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as T
from support import Target, assert_equal, has_remark, integers
from tegula.ops import _attention_backward, _attention_forward

PROGRAMS = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "benchmarks" / "programs.py"))
Tiling = PROGRAMS["Tiling"]


def basic_blocks(ptx):
    """The text of each, and the blocks that may follow it."""
    texts = re.split(r"(?m)^(?=\$L__BB)|\0", re.sub(r"(\$L__BB\w+;)", "\\1\0", ptx))
    numbers = {text.partition(":")[0]: number for number, text in enumerate(texts)}
    successors = []
    for number, text in enumerate(texts):
        jump = re.search(r"(@!?%\w+ )?bra(?:\.uni)?\s+(\$L__BB\w+);$", text)
        goes_on = number + 1 < len(texts) and (jump[1] if jump else "ret;" not in text)
        successors.append([number + 1] * bool(goes_on) + ([numbers[jump[2]]] if jump else []))
    return texts, successors


def main_loop(kernel):
    """How often each instruction stands on the shortest way from a wgmma back to itself."""
    texts, successors = basic_blocks(kernel.asm["ptx"])
    paths = [(0, n, n, "") for n, text in enumerate(texts) if "wgmma.mma_async" in text]
    seen = set()
    while True:
        _, start, block, text = heapq.heappop(paths)
        if text and block == start:
            return collections.Counter(re.findall(r"(?m)^\s*(?:@!?%\w+ )?([a-z][\w.:]*)", text))
        if (start, block) not in seen:
            seen.add((start, block))
            text += texts[block]
            for successor in successors[block]:
                heapq.heappush(paths, (len(text), start, successor, text))


def count(loop, *prefixes):
    return sum(times for opcode, times in loop.items() if opcode.startswith(prefixes))


def assert_assembles_cleanly(kernel):
    report = kernel.explain()
    assert " 0 bytes spilled" in report
    # ptxas's notes on serialized wgmma and ignored setmaxnreg.
    assert not re.search(r"C75\d\d", report)
    assert not has_remark(kernel, "through-shared-memory")


PRODUCTS = {
    "square": ("linear", 4096, 4096, 4096, Tiling(128, 256, 64, 4, 256), "bfloat16"),
    "ragged": ("linear", 4000, 4104, 4008, Tiling(256, 128, 64, 4, 512), "bfloat16"),
    "skinny": ("linear", 128, 8192, 8192, Tiling(64, 128, 64, 8, 128), "bfloat16"),
    "fp8": ("linear", 8192, 8192, 8192, Tiling(128, 256, 128, 4, 256), "float8_e4m3fn"),
    "convolution": ("convolution", 128, 64, 128, 128, 1, Tiling(256, 128, 64, 4, 256)),
    "strided": ("convolution", 128, 56, 128, 128, 2, Tiling(128, 128, 64, 6, 256)),
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_a_product_only_waits_multiplies_and_releases(product):
    kernel = tegula.compile(PROGRAMS[product[0]](*product[1:]), target="sm_90a")
    assert_assembles_cleanly(kernel)
    assert has_remark(kernel, "persistent")
    loop = main_loop(kernel)
    assert count(loop, "bar", "fence", "cvt.rn", "ld.", "st.", "shfl", "div", "rem") == 0
    assert count(loop, "mbarrier.try_wait") == count(loop, "wgmma.wait_group") > 0
    assert "wgmma.wait_group.sync.aligned 1;" in kernel.asm["ptx"]


@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_attention_converts_each_weight_once(direction, width, causal):
    module = _attention_forward if direction == "forward" else _attention_backward
    problem = _attention_forward.Problem(torch.bfloat16, width, width, 1, causal, False)
    tile = module.tiling("sm_90a", problem)
    kernel = getattr(module, direction)("sm_90a", problem, tile)
    assert_assembles_cleanly(kernel)
    loop, pairs = main_loop(kernel), tile.queries * tile.keys // tile.threads // 2
    if direction == "forward":
        # The only barriers take the turn and pass it on.
        assert (count(loop, "cvt.rn"), count(loop, "bar", "fence")) == (pairs, 2)
        assert has_remark(kernel, "turns") and has_remark(kernel, "overlapped") == (width > 64)
    else:
        # The weights and their gradients. One barrier passes those on, and one dQ.
        assert (count(loop, "cvt.rn"), count(loop, "bar.sync")) == (2 * pairs, 2)
        assert count(loop, "red.", "atom") == 0


@pytest.mark.parametrize("is_invariant", [True, False])
def test_an_operand_in_registers_survives_the_loop(is_invariant):
    """ptxas 13.0 gave the registers of `q` to `p`, unless something but wgmma read them."""

    @T.prim_func
    def main(
        Q: T.Tensor((256, 16), "float16"),
        K: T.Tensor((64, 16), "float16"),
        Out: T.Tensor((64, 16)),
        steps: T.int32,
    ):
        with T.Kernel(1):
            q, p = (T.alloc_fragment((64, 16), "float16") for _ in range(2))
            k, v = (T.alloc_shared((16, 16), "float16") for _ in range(2))
            s, out = (T.alloc_fragment((64, 16), "float32") for _ in range(2))
            T.clear(out)
            for step in T.Pipelined(steps, num_stages=2):
                T.copy(Q[0 if is_invariant else 64 * step, 0], q)
                T.copy(K[16 * step, 0], k)
                T.gemm(q, k, s, clear_accum=True)
                T.copy(s, p)
                T.copy(K[16 * step, 0], v)
                T.gemm(p, v, out)
            T.copy(out, Out)

    q, k = integers(256, 16, dtype=torch.float16), integers(64, 16, dtype=torch.float16)
    run = Target("sm_90a").compile(main, 2)
    qs, ks = q.double().view(4, 64, 16), k.double().view(4, 16, 16)
    assert_equal(run(q, k, 4), ((qs[0] if is_invariant else qs) @ ks @ ks).sum(0))
    assert run.kernel.asm["ptx"].count("st.volatile.shared") == is_invariant
