"""transformers' models with random weights, and the steps that are timed on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

Step = Callable[[], torch.Tensor]
_LENGTH = 2048


def _llama() -> Any:
    """At the sizes of Llama-3.2-1B."""
    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=128256,
        tie_word_embeddings=True,
        max_position_embeddings=8192,
    )
    return transformers.LlamaForCausalLM(config)


def _tokens(model: Any, *shape: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, shape, device=model.device)


def _prefill(model: Any, forward: Any) -> Step:
    tokens = _tokens(model, 4, _LENGTH)
    return torch.no_grad()(lambda: forward(tokens, use_cache=False, logits_to_keep=1).logits)


def _train(model: Any, forward: Any) -> Step:
    tokens = _tokens(model, 4, _LENGTH)
    # In float32 the whole batch would not fit beside the other processes.
    parts = tokens.split(1 if model.dtype == torch.float32 else 4)

    def step() -> torch.Tensor:
        model.zero_grad()
        for part in parts:
            (forward(part, labels=part, use_cache=False).loss / len(parts)).backward()
        return model.model.layers[0].mlp.up_proj.weight.grad

    return step


@torch.no_grad()
def _decode(model: Any, forward: Any) -> Step:
    """The first call gives the token after 1024, and later ones replay a CUDA graph."""
    tokens = _tokens(model, 1, _LENGTH // 2 + 1)
    cache = transformers.StaticCache(config=model.config, max_cache_len=_LENGTH)
    model(tokens[:, :-1], past_key_values=cache, logits_to_keep=1)
    token, graph, results = tokens[:, -1:].clone(), torch.cuda.CUDAGraph(), list[torch.Tensor]()

    @torch.no_grad()
    def step() -> torch.Tensor:
        if len(results) < 3:
            results.append(forward(token, past_key_values=cache).logits)
            return results[-1]
        if len(results) == 3:
            with torch.cuda.graph(graph):
                results.append(forward(token, past_key_values=cache).logits)
        graph.replay()
        return results[-1]

    return step


def _gpt2(model: Any, forward: Any) -> Step:
    tokens = _tokens(model, 8, 1024)
    return torch.no_grad()(lambda: forward(tokens, use_cache=False).logits[:, ::64])


def _bert(model: Any, forward: Any) -> Step:
    tokens = _tokens(model, 32, 512)
    lengths = torch.randint(128, 513, (32, 1), device=model.device)
    mask = torch.arange(512, device=model.device) < lengths
    return torch.no_grad()(lambda: forward(tokens, attention_mask=mask).last_hidden_state[:, :64])


def _vit(model: Any, forward: Any) -> Step:
    images = torch.randn(64, 3, 224, 224, device=model.device).bfloat16().to(model.dtype)
    return torch.no_grad()(lambda: forward(images).last_hidden_state)


class Work(NamedTuple):
    title: str
    model: Callable[[], Any]
    step: Callable[[Any, Any], Step]

    def prepare(self, dtype: torch.dtype, backend: str | None, **options: Any) -> Step:
        """The weights and the inputs are the same in every process and dtype."""
        torch.manual_seed(0)
        with torch.device("cuda"):
            model = self.model().eval().bfloat16().to(dtype)
        return self.step(
            model, torch.compile(model, backend=backend, **options) if backend else model
        )


WORKS = {
    "prefill": Work("Llama prefill, 4 x 2048", _llama, _prefill),
    "train": Work("Llama forward and backward, 4 x 2048", _llama, _train),
    "decode": Work("Llama decoding after 1024, in a CUDA graph", _llama, _decode),
    "gpt2": Work(
        "GPT-2, 8 x 1024", lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config()), _gpt2
    ),
    "bert": Work(
        "BERT, 32 x 512 with padding",
        lambda: transformers.BertModel(transformers.BertConfig()),
        _bert,
    ),
    "vit": Work("ViT, 64 images", lambda: transformers.ViTModel(transformers.ViTConfig()), _vit),
}
