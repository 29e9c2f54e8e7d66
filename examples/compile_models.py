"""Checks `torch.compile(model, backend="tegula")` on pretrained models from Hugging Face.

Tegula's kernels are forced on, so that they also run where Inductor's would be the faster, as on a
CPU. Each model's outputs and gradients are compared with those of eager torch, in float32.
"""

import argparse
import collections
from collections.abc import Callable
from typing import Any

import torch
import transformers

Inputs = dict[str, torch.Tensor]
_SENTENCES = ["Tiles overlap like those of a roof, so that no rain gets in.", "A short one."]
#: Of a tensor's largest element. The kernels add in another order than torch's.
_TOLERANCE = 1e-3


def gpt2() -> tuple[Any, Inputs]:
    name = "openai-community/gpt2"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(_SENTENCES[0], return_tensors="pt")
    model = transformers.GPT2LMHeadModel.from_pretrained(name, use_cache=False)
    return model, {"input_ids": tokens.input_ids, "labels": tokens.input_ids}


def bert() -> tuple[Any, Inputs]:
    name = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(_SENTENCES, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    return transformers.BertForMaskedLM.from_pretrained(name), {**batch, "labels": labels}


def vit() -> tuple[Any, Inputs]:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return model, {"pixel_values": torch.rand(1, 3, 224, 224) * 2 - 1, "labels": torch.tensor([7])}


MODELS: dict[str, Callable[[], tuple[Any, Inputs]]] = {"gpt2": gpt2, "bert": bert, "vit": vit}


def _step(model: Any, forward: Any, inputs: Inputs) -> tuple[torch.Tensor, list[torch.Tensor]]:
    result = forward(**inputs)
    return result.logits.detach(), list(torch.autograd.grad(result.loss, list(model.parameters())))


def check(model: Any, inputs: Inputs) -> tuple[float, float, dict[str, int]]:
    """The largest errors of the logits and the gradients, and how often each operator ran."""
    compiled = torch.compile(model, backend="tegula", options={"tegula.force": True})
    # A model that changes its own settings in its first call is compiled twice.
    for _ in range(2):
        _step(model, compiled, inputs)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        logits, gradients = _step(model, compiled, inputs)
    names = (event.name for event in profile.events())
    words = "tegula::", "::mm", "::addmm", "::_scaled_dot_product"
    counts = collections.Counter(name for name in names if any(word in name for word in words))
    expected, wanted = _step(model, model, inputs)
    # Some gradients, such as that of the keys' bias, are zero but for rounding.
    floor = _TOLERANCE * max(each.abs().max() for each in wanted)
    errors = [
        float((actual - exact).abs().max() / exact.abs().max().clamp(min=floor))
        for actual, exact in zip(gradients, wanted, strict=True)
    ]
    return float((logits - expected).abs().max() / expected.abs().max()), max(errors), dict(counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; by default all")
    names = parser.parse_args().models or list(MODELS)
    if unknown := set(names) - MODELS.keys():
        parser.error(f"unknown model {unknown.pop()!r}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    for name in names:
        model, inputs = MODELS[name]()
        *errors, counts = check(model.to(device), {key: x.to(device) for key, x in inputs.items()})
        print(f"{name}: logits off by {errors[0]:.1e}, gradients by {errors[1]:.1e}; {counts}")
        if not all(error < _TOLERANCE for error in errors):
            raise SystemExit(f"{name} differs from eager torch by more than {_TOLERANCE}")


if __name__ == "__main__":
    main()
