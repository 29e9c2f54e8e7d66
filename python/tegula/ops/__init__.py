"""Ready-made operations on torch tensors, each written as a plain tile program."""

from tegula._launch import torch_calls as _torch_calls  # noqa: F401 - it refuses an old torch
from tegula.ops._attention import attention, packed_attention
from tegula.ops._blockwise import blockwise_matmul, blockwise_quantize
from tegula.ops._conv import conv2d
from tegula.ops._grouped import grouped_matmul
from tegula.ops._int4 import int4_linear
from tegula.ops._latent_attention import gathered_attention, mla_decode
from tegula.ops._linear_attention import linear_attention
from tegula.ops._matmul import matmul
from tegula.ops._mhc import mhc_post, mhc_pre
from tegula.ops._norms import layer_norm, rms_norm
from tegula.ops._softmax import softmax
from tegula.ops._topk import topk

__all__ = [
    "attention",
    "blockwise_matmul",
    "blockwise_quantize",
    "conv2d",
    "gathered_attention",
    "grouped_matmul",
    "int4_linear",
    "layer_norm",
    "linear_attention",
    "matmul",
    "mhc_post",
    "mhc_pre",
    "mla_decode",
    "packed_attention",
    "rms_norm",
    "softmax",
    "topk",
]
