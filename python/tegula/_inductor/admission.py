"""The pass that keeps attention one operator, in Dynamo's graph.

Torch takes attention apart into float32 products if none of its own kernels suits the arguments.
Two causes of that can be removed by a copy, which the later pass then finds to be needless.
"""

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from tegula._inductor.choices import Chooser
from tegula._inductor.nodes import example, example_of

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def admit_attention(graph: Graph, chooser: Chooser) -> None:
    target = functional.scaled_dot_product_attention
    for node in graph.find_nodes(op="call_function", target=target):
        named = dict(zip(_PARAMETERS, node.args, strict=False)) | dict(node.kwargs)
        q, k, mask = (named.get(name) for name in ("query", "key", "attn_mask"))
        if type(example_of(q)) is not torch._subclasses.FakeTensor or chooser.refusal(
            example_of(q)
        ):
            continue
        with graph.inserting_before(node):
            if (
                isinstance(mask, Node)
                and example_of(mask).dim()
                and example(example_of(mask).stride(-1)) != 1
            ):
                named["attn_mask"] = graph.call_method("contiguous", (mask,))
            is_grouped = named.get("enable_gqa") is True and example_of(node).dtype == torch.float32
            if is_grouped and example_of(q).is_cuda and example_of(q).dim() == 4:
                heads = [example_of(x).shape[1] for x in (q, k, named["value"])]
                if all(isinstance(n, int) for n in heads) and heads[0] > heads[1] == heads[2]:
                    for name in ("key", "value"):
                        arguments = named[name], heads[0] // heads[1], 1
                        named[name] = graph.call_method("repeat_interleave", arguments)
        node.args, node.kwargs = (), named
