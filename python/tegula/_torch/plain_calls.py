"""Makes the call of a plain kernel one node of `torch.compile`'s graph.

Dynamo reads only `call` and `Deferred`. Where a call cannot be a node, `_node` raises
`NotImplementedError`, on which Dynamo breaks the graph and makes the call as it stands.
"""

import functools
import hashlib
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
import torch._dynamo
from torch._dynamo.eval_frame import skip_code
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_map_only

from tegula._ir.dtypes import dtype
from tegula._launch import torch_calls
from tegula._runtime import dynamo
from tegula._runtime.kernel import JITKernel
from tegula._torch.forms import CompiledForm, EagerForm, Form, TunedForm, named_dtype
from tegula._torch.operators import Operator

_NUMBERS = (type(None), bool, int, float, str, torch.dtype, torch.SymInt, torch.SymFloat)
#: Marks the name of one of the language's dtypes, which a graph cannot hold.
_DTYPE = "tegula.dtype:"
#: The operators of each kernel or function, by their static arguments and their device.
_operators = weakref.WeakKeyDictionary[Any, dict[Hashable, Operator]]()
_names: set[str] = set()

_Arguments = tuple[Sequence[Any], Mapping[str, Any]]


def _for_graph(value: Any) -> Any:
    return _DTYPE + value._name if isinstance(value, dtype) else value


def _fits_graph(value: Any) -> bool:
    if type(value) in (tuple, torch.Size):
        return all([_fits_graph(each) for each in value])
    return isinstance(value, (torch.Tensor, *_NUMBERS))


def _from_graph(value: Any) -> Any:
    is_marked = isinstance(value, str) and value.startswith(_DTYPE)
    return named_dtype(value.removeprefix(_DTYPE)) if is_marked else value


def _pack(args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Arguments | None:
    packed = tuple([_for_graph(x) for x in args]), {n: _for_graph(x) for n, x in kwargs.items()}
    return packed if _fits_graph((*packed[0], *packed[1].values())) else None


def _unpack(arguments: _Arguments) -> _Arguments:
    return [*map(_from_graph, arguments[0])], {n: _from_graph(x) for n, x in arguments[1].items()}


def call(callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """In place of calling a kernel or a jitted function."""
    arguments = _pack(args, kwargs)
    if arguments is None:
        return _outside_graph(callee, args, kwargs)
    if callee._gives_kernels:
        return Deferred(callee, arguments)
    return _node(callee._ticket, None, arguments)


class Deferred:
    """Stands for the kernel that a lazy function gives, and asks for it at each use."""

    def __init__(self, function: Any, statics: _Arguments) -> None:
        self._function, self._statics = function, statics

    def __call__(self, *args: Any) -> Any:
        arguments = _pack(args, {}) if torch.compiler.is_dynamo_compiling() else None
        if arguments is None:
            return _outside_graph(_kernel_of(self), args, {})
        return _node(self._function._ticket, self._statics, arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(_kernel_of(self), name)


@torch.compiler.disable
def _kernel_of(deferred: Deferred) -> JITKernel:
    args, kwargs = _unpack(deferred._statics)
    return deferred._function.compile(*args, **kwargs)


@torch.compiler.disable
def _outside_graph(callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return callee(*args, **kwargs)


def _node(ticket: str, statics: _Arguments | None, arguments: _Arguments) -> Any:
    return _run_or_trace(ticket, statics, arguments)


@torch.compiler.disable
def _run_or_trace(ticket: str, statics: _Arguments | None, arguments: _Arguments) -> Any:
    callee, (args, kwargs) = dynamo.holder_of(ticket), _unpack(arguments)
    statics = statics and _unpack(statics)
    tensors = list(filter(torch.is_tensor, (*args, *kwargs.values())))
    if not any(map(is_fake, tensors)):
        if not tensors and torch._guards.detect_fake_mode():
            raise NotImplementedError("a kernel that takes no tensor names no device")
        return (callee(*statics[0], **statics[1]) if statics else callee)(*args, **kwargs)
    # A compiled backward pass would reach the kernel even where no gradient does.
    if torch_calls.needs_gradient(tensors):
        raise NotImplementedError("a plain kernel has no derivative; use tegula.custom_op")
    try:
        return _trace(callee, statics, args, kwargs, tensors[0].get_device())
    except (TypeError, ValueError, RuntimeError) as error:
        raise NotImplementedError(
            f"this call of a kernel cannot be an operator: {error}"
        ) from error


def _known(value: Any) -> Any:
    """A static argument is compiled in, so the graph must be guarded on its value."""
    return tree_map_only(torch.SymFloat, float, tree_map_only(torch.SymInt, int, value))


def _trace(
    callee: Any,
    statics: _Arguments | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    device: int,
) -> Any:
    make_form: Callable[[], Form]
    # An operator lives for good, and must not keep its kernel alive.
    weak: Any = weakref.proxy(callee)
    if statics or isinstance(callee, JITKernel):
        known = _known(statics)
        make_form = functools.partial(
            CompiledForm, lambda: weak(*known[0], **known[1]) if known else weak
        )
        names = [slot.name for slot in make_form().slots]
        named = dict(zip(names, args, strict=True))
    else:
        function = getattr(callee, "jit_impl", callee)
        named = dict(function._signature.bind_partial(*args, **kwargs).arguments)
        known = _known({name: named.pop(name) for name in function._static if name in named})
        eager = functools.partial(EagerForm, keeps_statics=False)
        make_form = functools.partial(eager if function is callee else TunedForm, weak, known)
    dtypes = [x.dtype if torch.is_tensor(x) else None for x in named.values()]
    operators, key = _operators.setdefault(callee, {}), (repr(known), device, *named, *dtypes)
    if key not in operators:
        form = make_form()
        kernel = form.sample(named, device)
        operators[key] = Operator(_new_name(kernel), form, kernel._launcher.written_inputs)
    operator = operators[key]
    for name in operator.mutated:
        others = [x for other, x in named.items() if other != name and torch.is_tensor(x)]
        if not torch.is_tensor(named[name]) or any(
            torch._C._is_alias_of(named[name], x) for x in others
        ):
            raise ValueError(f"it writes to '{name}', which is an address or shares its memory")
    results = operator.definition(**named)
    is_list = isinstance(results, tuple) and (statics or isinstance(callee, JITKernel))
    return list(results) if is_list else results


def _new_name(kernel: JITKernel) -> str:
    """Inductor's cache knows an operator by its name, so that follows from the whole program."""
    program = kernel._program
    digest = hashlib.sha256(repr((program.func, kernel.out_idx)).encode()).hexdigest()[:16]
    name = f"tegula_kernels::{''.join(c for c in program.name if c.isascii())}_{digest}"
    while name in _names:
        name += "_"
    _names.add(name)
    return name


def install() -> None:
    """A kernel's own `__call__` is native, and Dynamo can read only Python."""
    native, is_compiling = JITKernel.__call__, torch.compiler.is_dynamo_compiling

    def call_kernel(self: JITKernel, *args: Any) -> Any:
        return call(self, args, {}) if is_compiling() else native(self, *args)

    torch.compiler.allow_in_graph(_node)
    skip_code(_node.__code__)
    JITKernel.__call__ = call_kernel  # type: ignore[method-assign]
    dynamo.hooks.call = call
