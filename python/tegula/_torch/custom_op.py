"""The way into PyTorch, which is imported only when it is taken."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from tegula._frontend.methods import BoundFunction
from tegula._runtime.jit import EagerFunction
from tegula._runtime.kernel import JITKernel


def custom_op(
    name: str,
    kernel: Any,
    /,
    *,
    backward: Callable[..., Any] | None = None,
    mutates_args: Iterable[str] = (),
    **statics: Any,
) -> Any:
    """Makes a kernel the torch operator "namespace::name", as `torch.library.custom_op` does.

    `kernel` is a `JITKernel`, or a function under `tegula.jit` that holds its `T.Kernel`; `statics`
    fixes static parameters of the latter. The shapes of the results come from the signature.

    `backward` takes the gradient of each result, and then by name whichever arguments and results
    it needs. It returns a gradient or None for each tensor argument. `mutates_args` names the
    arguments that the kernel writes to.
    """
    from tegula._launch import torch_calls  # noqa: F401 - it refuses an old torch
    from tegula._torch.forms import CompiledForm, EagerForm, Form, TunedForm
    from tegula._torch.operators import Operator
    from tegula.autotuner._function import TunedFunction

    if not isinstance(name, str) or name.count("::") != 1:
        raise ValueError(f"an operator's name has the form 'namespace::name', unlike {name!r}")
    if isinstance(kernel, BoundFunction):
        first, *_ = inspect.signature(kernel.__func__).parameters
        kernel, statics = kernel.__func__, {first: kernel.__self__, **statics}
    form: Form
    if isinstance(kernel, JITKernel):
        if statics:
            raise TypeError(f"a compiled kernel has no static parameter '{next(iter(statics))}'")
        form = CompiledForm(lambda: kernel)
    elif isinstance(kernel, EagerFunction):
        form = EagerForm(kernel, statics)
    elif isinstance(kernel, TunedFunction) and isinstance(kernel._function, EagerFunction):
        form = TunedForm(kernel, statics)
    else:
        raise TypeError(
            "custom_op takes a compiled kernel, or a function under @tegula.jit that holds a "
            f"T.Kernel, not {type(kernel).__name__}; compile a T.prim_func, or call the function "
            "that makes one"
        )
    mutated = (mutates_args,) if isinstance(mutates_args, str) else tuple(mutates_args)
    operator = Operator(name, form, mutated)
    if backward is not None:
        operator.register_backward(backward)
    return operator.definition
