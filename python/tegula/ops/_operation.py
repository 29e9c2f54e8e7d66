"""Makes a function of tensors into an operator of torch, under `torch.ops.tegula`."""

import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map

from tegula._launch import dlpack
from tegula.ops._autocast import Rule
from tegula.ops._replay import Replayer

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

#: Takes the names of the arguments that need a gradient, the gradient of each result, the results
#: if there are several, and then the arguments by name. Gives those gradients by name.
Backward = Callable[..., dict[str, torch.Tensor | None]]

#: For an option that names sizes of a tensor, which may be symbolic.
Sizes = Annotated[int | Sequence[int], "sizes"]

_library = torch.library.Library("tegula", "FRAGMENT")
# The strides of a result may follow those of an argument.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides)
_SCHEMA_TYPES: dict[Any, str] = {
    torch.Tensor: "Tensor",
    torch.Tensor | None: "Tensor?",
    torch.dtype: "ScalarType",
    torch.dtype | None: "ScalarType?",
    bool: "bool",
    # These stay symbolic under torch.compile, where "int" and "float" would be specialised.
    int: "SymInt",
    int | None: "SymInt?",
    float: "Scalar",
    float | None: "Scalar?",
    Sizes: "SymInt[]",
    str: "str",
    str | None: "str?",
    int | Sequence[int]: "int[1]",
    tuple[int, int]: "int[2]",
}
_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_OPTIONS = frozenset((type(None), bool, int, float, str, torch.Size, torch.dtype))


#: By their names.
OPERATORS: dict[str, Any] = {}


def named_arguments(operator: Any, args: Sequence[Any]) -> dict[str, Any]:
    """The dispatcher leaves out those at the end that have their defaults."""
    defaults = {each.name: each.default_value for each in operator._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False))


def has_data(tensor: torch.Tensor) -> bool:
    """False while torch asks only for the shapes of the results, which then need no kernel."""
    return not (tensor.is_meta or isinstance(tensor, FakeTensor))


def sizes_of(option: Any) -> Any:
    return (option,) if isinstance(option, (int, torch.SymInt)) else option


def no_second_derivative(*_: Any, **__: Any) -> dict[str, torch.Tensor | None]:
    """For an operation that gives gradients, and may be called while a graph is built of them."""
    raise NotImplementedError("this operation of tegula.ops has no second derivative")


def _schema(signature: inspect.Signature) -> str:
    """Nothing is keyword-only, since torch cannot differentiate such a tensor."""
    parameters = []
    for name, parameter in signature.parameters.items():
        default = parameter.default
        literal = repr(list(default) if isinstance(default, tuple) else default)
        suffix = "" if default is parameter.empty else f"={literal.removeprefix('torch.')}"
        parameters.append(f"{_SCHEMA_TYPES[parameter.annotation]} {name}{suffix}")
    results = ["Tensor"] * (len(typing.get_args(signature.return_annotation)) or 1)
    return f"({', '.join(parameters)}) -> ({', '.join(results)})"


def _is_watched() -> bool:
    """Whether autocast, a mode, a transform or a tracer expects to see each operator."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd.profiler._is_profiler_enabled
        or forward_ad._current_level >= 0
    )


def _is_under_func_grad() -> bool:
    functorch = torch._C._functorch
    transforms = functorch.get_interpreter_stack() or ()
    return any(each.key() == functorch.TransformType.Grad for each in transforms)


def _is_lazy(value: Any) -> bool:
    """Whether only the dispatcher gives it memory: autograd's zeros and batches, or a negation."""
    return isinstance(value, torch.Tensor) and (
        value._is_zerotensor() or value.is_neg() or not torch._C._has_storage(value)
    )


def _holds_numpy(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(_holds_numpy(each) for each in value)
    return isinstance(value, (np.generic, np.ndarray))


def _native(option: Any) -> Any:
    """With Python's numbers in place of NumPy's. Dynamo traces this, and fails on `A | B`."""
    if isinstance(option, (tuple, list)):
        return tuple([_native(each) for each in option])
    return option.tolist() if _holds_numpy(option) else option


def _native_sizes(option: Any) -> Any:
    """The dispatcher takes no single number for a list of symbolic ones."""
    return sizes_of(_native(option))


def _converted(named: dict[str, Any], converters: dict[str, Any]) -> dict[str, Any]:
    return {name: converters[name](x) if name in converters else x for name, x in named.items()}


class _Operation:
    def __init__(
        self, function: Callable[..., Any], name: str, backward: Backward | None, is_lazy: bool
    ) -> None:
        self._function, self._name, self._backward = function, name, backward
        self._has_lazy_gradients = is_lazy
        self._autocast: Rule | None = None
        self._signature = inspect.signature(function)
        self._names = list(self._signature.parameters)
        self._positional = function.__code__.co_argcount
        self._defaults = {
            name: each.default
            for name, each in self._signature.parameters.items()
            if each.default is not each.empty
        }
        #: For each parameter that is no tensor, what brings a value into the form of the schema.
        self.converters: dict[str, Callable[[Any], Any]] = {
            name: _native_sizes if each.annotation == Sizes else _native
            for name, each in self._signature.parameters.items()
            if not _SCHEMA_TYPES[each.annotation].startswith("Tensor")
        }
        self._replayer = Replayer(function)
        methods: dict[str, Any] = {"forward": self._forward, "backward": self._differentiate}
        self._eager: Any = type(name, (torch.autograd.Function,), methods)
        _library.define(name + _schema(self._signature), tags=_TAGS)
        _library.impl(name, self._implementation, "CompositeExplicitAutograd")
        self.operator = OPERATORS[name] = getattr(torch.ops.tegula, name).default
        torch.library.register_fake(self.operator, self._fake, lib=_library)
        torch.library.register_autograd(
            self.operator, self._differentiate, setup_context=self._save, lib=_library
        )
        torch.library.register_vmap(self.operator, self._vmap, lib=_library)
        # The transforms of torch.func cannot use the gradient that is registered above.
        methods = {
            "forward": lambda *args: self.operator(*args),
            "setup_context": self._save,
            "backward": self._differentiate,
            "generate_vmap_rule": True,
        }
        self._transformable: Any = type(name, (torch.autograd.Function,), methods)

    def register_autocast(self, rule: Rule) -> None:
        """`torch.library.register_autocast` would fix one dtype, whichever the user asks for."""
        self._autocast = rule

        def convert(device: str, *args: Any) -> Any:
            named = dict(zip(self._names, args, strict=False))
            with torch._C._DisableAutocast():
                return self.operator(**named | rule(device, named))

        for device in ("cpu", "cuda"):
            key = f"Autocast{device.upper()}"
            _library.impl(self._name, functools.partial(convert, device), key)

    def _implementation(self, *args: Any) -> Any:
        count = self._positional
        return self._replayer(
            args[:count], dict(zip(self._names[count:], args[count:], strict=False))
        )

    def _forward(self, ctx: Any, *args: Any) -> Any:
        output = self._implementation(*args)
        self._save(ctx, args, output)
        return output

    def _fake(self, *args: Any) -> Any:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return self._function(**dict(zip(self._names, args, strict=False)))

    def _vmap(self, info: Any, dims: Sequence[Any], *args: Any) -> tuple[Any, Any]:
        """One call for each slice. An empty batch takes a slice of zeros, for its shapes."""

        def slices(x: Any, dim: Any) -> Iterable[Any]:
            if not isinstance(dim, int):
                return itertools.repeat(x)
            return x.unbind(dim) or [x.new_zeros(x.shape[:dim] + x.shape[dim + 1 :])]

        results = list(map(self.operator, *map(slices, args, dims)))
        stacked = tree_map(lambda *parts: torch.stack(parts)[: info.batch_size], *results)
        return stacked, tree_map(lambda _: 0, stacked)

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        named = dict(zip(self._names, inputs, strict=True))
        tensors = {name: x for name, x in named.items() if torch.is_tensor(x)}
        ctx.options = {name: x for name, x in named.items() if name not in tensors}
        ctx.tensor_names = list(tensors)
        results = output if isinstance(output, tuple) else ()
        ctx.save_for_backward(*tensors.values(), *results)
        # Autograd's own zeros would be plain tensors, even beside DTensors.
        ctx.set_materialize_grads(False)

    def _differentiate(self, ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
        if self._backward is None:
            raise NotImplementedError(f"{self._name} has no gradient")
        saved = ctx.saved_tensors
        named = ctx.options | dict(zip(ctx.tensor_names, saved, strict=False))
        needs = dict(zip(self._names, ctx.needs_input_grad, strict=False))
        wanted = {name for name, is_needed in needs.items() if is_needed}
        results = saved[len(ctx.tensor_names) :]
        if all(each is None for each in gradients):
            return (None,) * len(needs)
        if results and not self._has_lazy_gradients:
            pairs = zip(gradients, results, strict=True)
            gradients = tuple(torch.zeros_like(y) if dy is None else dy for dy, y in pairs)
        found = self._backward(wanted, *gradients, *results, **named)
        return tuple(found[name] if name in wanted else None for name in needs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The dispatcher costs as much as a launch, so it is left out where it would do nothing."""
        values = (*args, *kwargs.values())
        needs_gradient = False
        for value in values:
            kind = type(value)
            if kind in _TENSORS:
                needs_gradient |= value.requires_grad
            elif kind not in _OPTIONS and (
                kind not in (tuple, list) or not _OPTIONS.issuperset(map(type, value))
            ):
                return self._call_with_care(args, kwargs)
        if _is_watched() or torch.overrides.has_torch_function(values):
            return self._call_with_care(args, kwargs)
        needs_gradient = needs_gradient and torch.is_grad_enabled()
        if not needs_gradient:
            result = self._replayer.repeat(args, kwargs)
            if result is not NotImplemented:
                return result
        if any(map(_is_lazy, values)):
            return self._call_with_care(args, kwargs)
        if not needs_gradient:
            return self._replayer(args, kwargs)
        rest = self._names[len(args) :]
        is_whole = len(args) <= self._positional and not kwargs.keys() - rest
        named = self._defaults | kwargs
        if self._backward and is_whole and named.keys() >= set(rest):
            return self._eager.apply(*args, *map(named.get, rest))
        return self._call_with_care(args, kwargs)

    def _call_with_care(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = self._signature.bind(*args, **kwargs).arguments
        named = _converted(named, self.converters)
        if any(map(dlpack.is_array, named.values())):
            return dlpack.call_with_borrowed(lambda **given: self.call((), given), named)
        tensors = {name: x for name, x in named.items() if torch.is_tensor(x)}
        if tensors and torch._C._is_any_autocast_enabled():
            device = next(iter(tensors.values())).device.type
            if self._autocast and device != "meta" and torch.is_autocast_enabled(device):
                named |= self._autocast(device, named)
            with torch._C._DisableAutocast():
                return self.call((), named)
        for name, tensor in tensors.items():
            if self._backward is None and tensor.requires_grad and torch.is_grad_enabled():
                raise NotImplementedError(
                    f"{self._name} has no gradient, and '{name}' requires one; call it under "
                    "torch.no_grad()"
                )
            if forward_ad.unpack_dual(tensor).tangent is not None:
                raise NotImplementedError(
                    f"{self._name} has no forward-mode derivative, and '{name}' has a tangent"
                )
        if self._backward and _is_under_func_grad():
            return self._transformable.apply(*map((self._defaults | named).get, self._names))
        is_plain = all(
            type(x) in _TENSORS
            and not (_is_lazy(x) or (x.requires_grad and torch.is_grad_enabled()))
            for x in tensors.values()
        )
        if is_plain and not _is_watched() and not torch.overrides.has_torch_function(args):
            # An option is of an unusual type, which the function's own checks may know better.
            return self._replayer((), named)
        return self.operator(**named)


def operation(
    backward: Backward | None = None, autocast: Rule | None = None, lazy_gradients: bool = False
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """The function's annotations give the schema, and it doubles as the fake implementation.

    So it launches nothing unless `has_data`, and its results are new tensors. Whatever it reads of
    a tensor's elements it must compute with torch, which keeps such a call from being replayed.
    With `lazy_gradients`, that of a result which is not used is None, and not zeros.
    """

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        name = function.__name__.lstrip("_")
        registered = _Operation(function, name, backward, lazy_gradients)
        if autocast:
            registered.register_autocast(autocast)
        operator, call = registered.operator, registered.call
        names, converters = tuple(inspect.signature(function).parameters), registered.converters

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_dynamo_compiling():
                return call(args, kwargs)
            if _holds_numpy((*args, *kwargs.values())):
                # Dynamo makes tensors of NumPy's numbers, whose values a graph cannot hold.
                return torch.compiler.disable(call)(args, kwargs)
            positional = _converted({names[n]: x for n, x in enumerate(args)}, converters)
            return operator(*positional.values(), **_converted(kwargs, converters))

        # torch.compile counts its recompilations for each code object.
        wrapper.__code__ = wrapper.__code__.replace(co_name=name)
        return functools.wraps(function)(wrapper)

    return decorate
