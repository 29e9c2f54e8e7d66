"""Gives what a kernel wrote a history in autograd, so that no gradient is lost silently."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

_Meta = torch._C._autograd.CreationMeta


class _NoDerivative(torch.autograd.Function):
    """Becomes the history of the first `count` tensors, which were computed from them all."""

    @staticmethod
    def forward(ctx: Any, name: str, count: int, *tensors: torch.Tensor) -> Any:
        ctx.kernel_name = name
        ctx.set_materialize_grads(False)
        ctx.mark_dirty(*tensors[:count])
        return tensors[:count]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        if any(gradient is not None for gradient in gradients):
            raise NotImplementedError(
                f"the kernel '{ctx.kernel_name}' has no derivative, and a gradient has reached its "
                "result; give it a backward with tegula.custom_op or a torch.autograd.Function, or "
                "detach its arguments"
            )
        return (None,) * len(ctx.needs_input_grad)


#: `Function.apply` without its search for keywords and transforms, which takes most of its time.
_apply = super(torch.autograd.Function, _NoDerivative).apply


def _with_history(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd refuses to trace some views once their base is written. The base then stands in."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return tensor._base
    return tensor


def forbid_gradients(
    name: str,
    arguments: Iterable[Any],
    results: Iterable[Any],
    apply: Callable[..., Any] = _NoDerivative.apply,
) -> None:
    """Makes a backward pass raise if it reaches one of the tensors that a kernel wrote."""
    changed = {}
    for tensor in results:
        if not isinstance(tensor, torch.Tensor):
            continue
        base = tensor if tensor._base is None else tensor._base
        # A leaf has no history to lose. It is updated, as by an optimizer.
        is_leaf = (base.requires_grad or tensor.requires_grad) and base.is_leaf
        if base.is_floating_point() and not is_leaf and not base.is_inference():
            changed[id(base)] = base
            if base is not tensor:
                # Or a result of `chunk`, say, could not be used again.
                torch._C._autograd._set_creation_meta(tensor, _Meta.DEFAULT)
    sources = [
        _with_history(x) for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad
    ]
    if changed:
        apply(name, len(changed), *changed.values(), *sources)


def mark_call(name: str, written: Sequence[int], args: Sequence[Any], result: Any) -> None:
    """For a call outside any transform that gave `result` and wrote the arguments at `written`."""
    outputs = result if isinstance(result, (tuple, list)) else [result]
    forbid_gradients(name, args, [*outputs, *[args[n] for n in written]], _apply)
