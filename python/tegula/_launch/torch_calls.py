"""Keeps autograd and torch's tracers right about a kernel's call, which they cannot see."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from tegula._launch import history
from tegula._launch.accesses import Accesses
from tegula._version import why_too_old

# Whatever hands tensors to a kernel imports this module before it uses a newer part of torch.
if _reason := why_too_old(torch.__version__):
    raise ImportError(_reason)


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


def intercept(name: str, accesses: Accesses, args: Sequence[Any], call: Callable[..., Any]) -> Any:
    """NotImplemented if torch takes no interest. Otherwise `call(*args)`, out of torch's sight."""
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
    if not accesses.gives_floats:
        return NotImplemented
    refuse_tangents(name, args)
    if not needs_gradient(args):
        return NotImplemented
    with torch.no_grad():
        result = call(*args)
    history.mark_call(name, accesses.written_inputs, args, result)
    return result
