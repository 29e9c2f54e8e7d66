"""Keeps autograd and torch's tracers right about a kernel's call, which they cannot see."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

if TYPE_CHECKING:
    from tegula._runtime.kernel import JITKernel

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


def _with_history(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd refuses to trace some views once their base is written. The base then stands in."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return tensor._base
    return tensor


def forbid_gradients(name: str, arguments: Iterable[Any], results: Iterable[Any]) -> None:
    """Makes a backward pass raise if it reaches one of the tensors that a kernel wrote."""
    changed = {}
    for tensor in filter(torch.is_tensor, results):
        base = tensor if tensor._base is None else tensor._base
        # A leaf has no history to lose. It is updated, as by an optimizer.
        is_leaf = base.is_leaf and (base.requires_grad or tensor.requires_grad)
        if base.is_floating_point() and not is_leaf and not base.is_inference():
            changed[id(base)] = base
            if base is not tensor:
                # Or a result of `chunk`, say, could not be used again.
                torch._C._autograd._set_creation_meta(tensor, _Meta.DEFAULT)
    sources = [_with_history(x) for x in arguments if torch.is_tensor(x) and x.requires_grad]
    if changed:
        _NoDerivative.apply(name, len(changed), *changed.values(), *sources)


def needs_gradient(arguments: Iterable[Any]) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)


def refuse_tangents(name: str, arguments: Iterable[Any]) -> None:
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None for x in filter(torch.is_tensor, arguments)
    ):
        raise NotImplementedError(
            f"'{name}' has no forward-mode derivative, and an argument has a tangent; wrap it in "
            "a torch.autograd.Function that has a jvp"
        )


def _is_traced_by_fx() -> bool:
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(tracer and tracer.get_proxy_mode())


def _is_in_function() -> bool:
    """Whether this is the `forward` of an `autograd.Function`, which turns forward mode off."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


@torch._disable_dynamo
def uncompiled(function: Callable[..., Any], *args: Any) -> Any:
    """Under `torch.compile`, Dynamo would otherwise make graphs of pieces of the function."""
    return function(*args)


def intercept(kernel: JITKernel, args: Sequence[Any], call: Callable[..., Any]) -> Any:
    """NotImplemented if torch takes no interest. Otherwise `call(*args)`, out of torch's sight."""
    name = kernel._func.name
    state = torch._C._get_tracing_state()
    if _is_traced_by_fx() or (state and not _is_in_function()):
        raise RuntimeError(
            f"the graph that is being traced would leave out the kernel '{name}'; make that an "
            "operator with tegula.custom_op"
        )
    if state:
        # The trace records the function as a whole.
        torch._C._set_tracing_state(None)
        try:
            return call(*args)
        finally:
            torch._C._set_tracing_state(state)
    if torch._C._are_functorch_transforms_active():
        # The transform would wrap the outputs. Arguments that it has wrapped are refused later.
        with torch._functorch.pyfunctorch.temporarily_clear_interpreter_stack():
            return call(*args)
    if not kernel._accesses.gives_floats:
        return NotImplemented
    refuse_tangents(name, args)
    if not needs_gradient(args):
        return NotImplemented
    with torch.no_grad():
        result = call(*args)
    outputs = result if isinstance(result, tuple | list) else [result]
    forbid_gradients(name, args, [*outputs, *(args[n] for n in kernel._accesses.written_inputs)])
    return result
