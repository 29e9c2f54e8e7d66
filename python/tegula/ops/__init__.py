"""Ready-made operations on torch tensors, each written as a plain tile program."""

from tegula._launch import torch_calls as _torch_calls  # noqa: F401 - it refuses an old torch
from tegula._support.imports import when_imported as _when_imported
from tegula.ops._attention import attention, packed_attention
from tegula.ops._blockwise import blockwise_matmul, blockwise_quantize
from tegula.ops._conv import conv2d
from tegula.ops._cross_entropy import cross_entropy
from tegula.ops._grouped import grouped_matmul
from tegula.ops._int4 import int4_linear
from tegula.ops._latent_attention import gathered_attention, mla_decode
from tegula.ops._linear_attention import linear_attention
from tegula.ops._linear_cross_entropy import linear_cross_entropy
from tegula.ops._matmul import matmul
from tegula.ops._mhc import mhc_post, mhc_pre
from tegula.ops._norms import layer_norm, rms_norm
from tegula.ops._paged_attention import paged_attention
from tegula.ops._rope import rope
from tegula.ops._softmax import softmax
from tegula.ops._topk import topk

__all__ = [
    "attention",
    "blockwise_matmul",
    "blockwise_quantize",
    "conv2d",
    "cross_entropy",
    "gathered_attention",
    "grouped_matmul",
    "int4_linear",
    "layer_norm",
    "linear_attention",
    "linear_cross_entropy",
    "matmul",
    "mhc_post",
    "mhc_pre",
    "mla_decode",
    "packed_attention",
    "paged_attention",
    "rms_norm",
    "rope",
    "softmax",
    "topk",
]


def _register_flops() -> None:
    from tegula.ops import _flops

    _flops.register()


def _register_sharding() -> None:
    from tegula.ops import _sharding

    _sharding.register()


_when_imported("torch.utils.flop_counter", _register_flops)
_when_imported("torch.distributed.tensor", _register_sharding)
