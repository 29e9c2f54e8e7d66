"""A call of each operation at the sizes of the benchmarks. Each takes the module `tegula.ops`.

No kernel runs, so the tensors are left unwritten and take no memory.
"""

from collections.abc import Callable
from typing import Any

_FP8 = "float8_e4m3fn"


def _empty(*shape: int, dtype: str = "bfloat16") -> Any:
    # Listing the corpus need not wait for torch.
    import torch

    return torch.empty(shape, dtype=getattr(torch, dtype))


def _floats(*shape: int) -> Any:
    return _empty(*shape, dtype="float32")


def _indices(*shape: int, value: int = 0) -> Any:
    return _empty(*shape, dtype="int32").fill_(value)


def _offsets(*values: int) -> Any:
    return _indices().new_tensor(values)


def _backward(function: Callable[..., Any], *inputs: Any, **options: Any) -> None:
    import torch

    result = function(*(x.requires_grad_() for x in inputs), **options)
    torch.autograd.grad(result, inputs, torch.empty_like(result))


def _heads(heads: int, width: int) -> list[Any]:
    return [_empty(1, heads, 4096, width) for _ in range(3)]


def _operands(M: int, N: int, K: int, dtype: str = "bfloat16") -> tuple[Any, Any]:
    return _empty(M, K, dtype=dtype), _empty(N, K, dtype=dtype).T


def _fp8(ops: Any, precision: str) -> None:
    a, b = _operands(4096, 4096, 4096, _FP8)
    ops.matmul(a, b, scale_a=_floats(), scale_b=_floats(), precision=precision)


def _int4(ops: Any, M: int, N: int, K: int) -> None:
    ops.int4_linear(_empty(M, K), _empty(N, K // 2, dtype="uint8"), _empty(N, K // 128))


def _conv2d(ops: Any, side: int, channels: int) -> None:
    x, w = (
        _empty(count, size, size, channels, dtype="float16").permute(0, 3, 1, 2)
        for count, size in ((128, side), (channels, 3))
    )
    ops.conv2d(x, w, padding=1)


def _norm(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *affine: function(x, x.shape[-1:], *affine)


CALLS: dict[str, Callable[[Any], Any]] = {
    "attention": lambda ops: ops.attention(*_heads(16, 128)),
    "attention-causal": lambda ops: ops.attention(*_heads(16, 128), True),
    "attention-64": lambda ops: ops.attention(*_heads(32, 64)),
    "attention-backward": lambda ops: _backward(ops.attention, *_heads(16, 128)),
    "attention-causal-backward": lambda ops: _backward(
        ops.attention, *_heads(16, 128), causal=True
    ),
    "packed_attention": lambda ops: ops.packed_attention(
        *_empty(3, 8192, 16, 128), *[_offsets(0, 4001, 4518, 8192)] * 2, causal=True
    ),
    "paged_attention": lambda ops: ops.paged_attention(
        _empty(64, 32, 128),
        *_empty(2, 256, 16, 8, 128),
        _indices(64, 256),
        _indices(64, value=4096),
    ),
    "rope": lambda ops: ops.rope(_empty(4, 32, 2048, 64), *_floats(2, 2048, 32)),
    "cross_entropy": lambda ops: ops.cross_entropy(_empty(4096, 32768), _indices(4096)),
    "linear_cross_entropy": lambda ops: ops.linear_cross_entropy(
        _empty(4096, 2048), _empty(32768, 2048), _indices(4096)
    ),
    "mla_decode": lambda ops: ops.mla_decode(
        _empty(128, 128, 576), _empty(128, 64, 576), _indices(128, 128), _indices(128, value=8192)
    ),
    "gathered_attention": lambda ops: ops.gathered_attention(
        _empty(1024, 128, 576), _empty(32768, 576), _indices(1024, 2048)
    ),
    "linear_attention": lambda ops: ops.linear_attention(
        *_empty(2, 8, 1, 4096, 128), _empty(8, 80, 4096, 64), _floats(8, 80, 4096)
    ),
    "matmul": lambda ops: ops.matmul(*_operands(4096, 4096, 4096)),
    "matmul-skinny": lambda ops: ops.matmul(*_operands(128, 8192, 8192)),
    "matmul-split": lambda ops: ops.matmul(*_operands(256, 256, 65536), split_k=32),
    "matmul-gelu": lambda ops: ops.matmul(
        *_operands(4096, 4096, 4096), bias=_empty(4096), activation="gelu_tanh"
    ),
    "matmul-tf32": lambda ops: ops.matmul(
        *_operands(4096, 4096, 4096, "float32"), precision="high"
    ),
    "matmul-float32": lambda ops: ops.matmul(*_operands(2048, 2048, 2048, "float32")),
    "matmul-float64": lambda ops: ops.matmul(*_operands(2048, 2048, 2048, "float64")),
    "matmul-int8": lambda ops: ops.matmul(*_operands(4096, 4096, 4096, "int8")),
    "matmul-fp8": lambda ops: _fp8(ops, "highest"),
    "matmul-fp8-fast": lambda ops: _fp8(ops, "high"),
    "matmul-backward": lambda ops: _backward(ops.matmul, *_operands(4096, 4096, 4096)),
    "blockwise_matmul": lambda ops: ops.blockwise_matmul(
        *_operands(4096, 4096, 4096, _FP8), _floats(4096, 32), _floats(32, 32).T
    ),
    "blockwise_quantize": lambda ops: ops.blockwise_quantize(_empty(8192, 7168)),
    "int4_linear-decode": lambda ops: _int4(ops, 16, 8192, 8192),
    "int4_linear": lambda ops: _int4(ops, 4096, 4096, 4096),
    "grouped_matmul": lambda ops: ops.grouped_matmul(
        _empty(8192, 7168), _empty(8, 2048, 7168).mT, _offsets(*range(1024, 8193, 1024))
    ),
    "conv2d": lambda ops: _conv2d(ops, 64, 128),
    "conv2d-14": lambda ops: _conv2d(ops, 14, 256),
    "softmax": lambda ops: ops.softmax(_empty(16384, 4096)),
    "softmax-1024": lambda ops: ops.softmax(_empty(65536, 1024)),
    "softmax-32768": lambda ops: ops.softmax(_empty(2048, 32768)),
    "softmax-131072": lambda ops: ops.softmax(_empty(1024, 131072)),
    "rms_norm": lambda ops: _norm(ops.rms_norm)(_empty(16384, 4096), _empty(4096)),
    "rms_norm-7168": lambda ops: _norm(ops.rms_norm)(_empty(8192, 7168), _empty(7168)),
    "rms_norm-backward": lambda ops: _backward(
        _norm(ops.rms_norm), _empty(4096, 4096), _empty(4096)
    ),
    "layer_norm": lambda ops: _norm(ops.layer_norm)(_empty(16384, 4096), *_empty(2, 4096)),
    "layer_norm-backward": lambda ops: _backward(
        _norm(ops.layer_norm), _empty(4096, 4096), _empty(4096), _empty(4096)
    ),
    "mhc_pre": lambda ops: ops.mhc_pre(
        _empty(2048, 4, 4096), _floats(24, 16384), _floats(3), _floats(24)
    ),
    "mhc_post": lambda ops: ops.mhc_post(
        _empty(2048, 4096), _empty(2048, 4, 4096), _floats(2048, 4), _floats(2048, 4, 4)
    ),
    "topk": lambda ops: ops.topk(_floats(16384, 256), 8),
    "topk-2048": lambda ops: ops.topk(_floats(256, 32768), 2048),
    "topk-131072": lambda ops: ops.topk(_floats(64, 131072), 50),
}
