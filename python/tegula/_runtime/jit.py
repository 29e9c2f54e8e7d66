"""The decorator, in its lazy and eager styles."""

from __future__ import annotations

import abc
import ast
import copy
import functools
import inspect
import numbers
import os
import re
import sys
import types
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self, overload

from tegula._compiler import cache, targets
from tegula._compiler.python_passes import Pass
from tegula._frontend import methods, source, syntax
from tegula._frontend.effects import Replays
from tegula._frontend.guards import values
from tegula._frontend.guards.checks import Guard
from tegula._frontend.guards.uses import uses_of
from tegula._frontend.program import ConstPlace, Function, is_runtime_annotation
from tegula._frontend.recompile import layers_of
from tegula._frontend.specialization import MOST_ENTRIES, Entry, GuardedCache, key_of
from tegula._ir.program import PrimFunc
from tegula._ir.signature import TensorType
from tegula._launch import arrays, dlpack, shortcuts
from tegula._runtime import dynamo, pickling, tilelang_members
from tegula._runtime.constants import read_dtypes, read_size
from tegula._runtime.kernel import JITKernel


def compile(
    func: PrimFunc | Any,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: Any = None,
    target: targets.Target = "auto",
    target_host: Any = None,
    verbose: bool = False,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: Any = None,
    *,
    passes: Sequence[Pass] | None = None,
    entry: str | None = None,
    debug_root_path: str | None = None,
) -> JITKernel:
    """Compiles a `T.prim_func`. Each call allocates and returns the parameters at `out_idx`.

    It also takes MLIR as text, a path or a module, of whose functions `entry` picks one.
    `passes` are your own, in Python; see `tegula.passes`. `compile_flags` are for the kernel's
    C++. Beside those, `target` and `pass_configs`, options are accepted for TileLang's sake and
    have no effect.
    """
    return JITKernel(
        func,
        out_idx,
        execution_backend,
        target,
        pass_configs=pass_configs,
        compile_flags=compile_flags,
        passes=passes,
        entry=entry,
    )


def _in_parallel(
    build: Callable[[Any], JITKernel],
    items: Iterable[Any],
    workers: int | None,
    is_lenient: bool,
    executor: str,
) -> list[Any]:
    # TileLang offers processes to get round Python's lock, which the compiler here does not hold.
    if executor not in ("thread", "process"):
        raise ValueError(f"executor is 'thread' or 'process', not {executor!r}")
    with ThreadPoolExecutor(workers or len(os.sched_getaffinity(0))) as pool:
        futures = [pool.submit(build, item) for item in items]
    kernels = []
    for position, future in enumerate(futures):
        is_skipped = is_lenient and future.exception() is not None
        if is_skipped:
            warnings.warn(f"kernel {position} did not compile: {future.exception()}", stacklevel=3)
        kernels.append(None if is_skipped else future.result())
    return kernels


def par_compile(
    funcs: Iterable[PrimFunc],
    out_idx: int | Sequence[int] | None = None,
    *,
    num_workers: int | None = None,
    ignore_error: bool = False,
    executor: str = "thread",
    **options: Any,
) -> list[Any]:
    """`compile` for each function, on several threads. With `ignore_error` a failure gives None."""
    inspect.signature(compile).bind(None, **options)
    # Only this thread knows its current GPU.
    options["target"] = targets.resolve(options.get("target"))
    build = functools.partial(compile, out_idx=out_idx, **options)
    return _in_parallel(build, funcs, num_workers, ignore_error, executor)


def _launches_kernel(node: ast.AST) -> bool:
    """Whether a `with ...Kernel(...)` stands in the function itself, and not in one inside it."""
    return any(
        isinstance(item.context_expr, ast.Call)
        and ast.unparse(item.context_expr.func).endswith("Kernel")
        for statement in syntax.statements_within(node, skipping=ast.FunctionDef)
        for item in getattr(statement, "items", ())
    )


def _uncompiled(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    from tegula._launch import torch_calls

    return torch_calls.uncompiled(functools.partial(function, *args, **kwargs))


_MOST_CALLS = 1024


class _Variant(NamedTuple):
    """What has been made for some static arguments, in one state of all that the function reads."""

    #: By the values of the `T.const` names, and the chip.
    kernels: dict[Hashable, JITKernel]
    const_places: dict[str, list[ConstPlace]]


class Specialization(NamedTuple):
    variant: Entry[_Variant]
    consts: tuple[int, ...]
    trace: Callable[[], PrimFunc]


class _JitFunction(tilelang_members.OfJitFunction, abc.ABC):
    def __init__(
        self,
        function: Callable[..., Any],
        options: dict[str, Any],
        wrapped: Sequence[Any] = (),
        outer: Mapping[str, Any] | None = None,
    ) -> None:
        """`wrapped` has what lies inside the function, if decorators made it, down to the `def`."""
        functools.update_wrapper(self, function)
        layers = [function, *wrapped]
        self._layers, self._outer, self._options = layers, outer or {}, options
        self._signature, self._ticket = inspect.signature(function), dynamo.new_ticket(self)
        self._runtime: list[str] = []
        self._variants = GuardedCache[_Variant](function, outer)
        #: A change that makes no difference to the traced program gives the same kernel again.
        self._compiled = weakref.WeakValueDictionary[Hashable, JITKernel]()

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def _specialize(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialization: ...

    @functools.cached_property
    def _is_method(self) -> bool:
        return methods.takes_self(self._layers[-1], lambda name: name not in self._runtime)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_bound = instance is not None and self._is_method
        return methods.BoundFunction(self, instance) if is_bound else self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> Any:
        found = pickling.named(self)
        if found is self:
            return pickling.by_name(self)
        if getattr(found, "_function", None) is self:
            return pickling.by_name(self, "_function")
        function, *wrapped = self._layers
        state = pickling.picklable((function, self._options, wrapped, self._outer))
        return object.__new__, (type(self),), state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        type(self).__init__(self, *state)

    def _with_pass_configs(self, more: Mapping[str, Any]) -> Self:
        """The same function, with these entries added to its option."""
        function, *wrapped = self._layers
        pass_configs = {**(self._options.get("pass_configs") or {}), **more}
        options = {**self._options, "pass_configs": pass_configs}
        return type(self)(function, options, wrapped, self._outer)

    def _variant(
        self, statics: Mapping[str, Any], make: Callable[[], _Variant], *more: Hashable
    ) -> Entry[_Variant]:
        # The language itself reads the default target, to choose a type of fp8.
        return self._variants.entry(statics, make, os.environ.get("TEGULA_TARGET"), *more)

    def _kernel(
        self,
        variant: Entry[_Variant],
        consts: tuple[int, ...],
        trace: Callable[[], PrimFunc],
        chip: str = "",
    ) -> JITKernel:
        chip = chip or targets.resolve(self._options.get("target"))
        options: dict[str, Any] = {**self._options, "target": chip}
        if not cache.reuses_kernels():
            return compile(trace(), **options)
        if (kernel := variant.value.kernels.get((consts, chip))) is None:
            func = trace()
            program = variant.key, repr(func), chip
            if (kernel := self._compiled.get(program)) is None:
                kernel = self._compiled[program] = compile(func, **options)
            variant.value.kernels[consts, chip] = kernel
        return kernel

    def get_tir(self, /, *args: Any, **kwargs: Any) -> PrimFunc:
        """The traced function, not yet compiled."""
        return self._specialize(args, kwargs).trace()

    def compile(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel, without running it. `T.const` names may be passed in place of tensors."""
        if dynamo.is_reading():
            return _uncompiled(self.compile, args, kwargs)
        return self._kernel(*self._specialize(args, kwargs))

    def get_kernel_source(self, /, *args: Any, **kwargs: Any) -> str:
        """The target's assembly."""
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(
        self,
        configs: Iterable[Any],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[Any]:
        """`compile` for each dict or tuple of arguments, as in `tegula.par_compile`."""
        chip = targets.resolve(self._options.get("target"))

        def build(config: Any) -> JITKernel:
            args, kwargs = ((), config) if isinstance(config, Mapping) else (config, {})
            return self._kernel(*self._specialize(args, kwargs), chip)

        return _in_parallel(build, configs, num_workers, ignore_error, executor)


class LazyFunction(_JitFunction):
    """Ordinary Python that returns a `T.prim_func`. Calling it gives the kernel."""

    mode = "lazy"
    _gives_kernels = True

    @property
    def _factory(self) -> Callable[..., Any]:
        return self._layers[0]

    def _specialize(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialization:
        def trace() -> PrimFunc:
            func = self._factory(*args, **kwargs)
            if not isinstance(func, PrimFunc):
                raise TypeError(
                    f"'{getattr(self, '__name__', self._factory)}' is under @tegula.jit, so it "
                    f"must hold a T.Kernel or return a @T.prim_func, not {func!r}"
                )
            return func

        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Specialization(self._variant(bound.arguments, lambda: _Variant({}, {})), (), trace)

    def __call__(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        if dynamo.is_reading():
            return dynamo.hooks.call(self, args, kwargs)
        return self.compile(*args, **kwargs)


class _Repeat(NamedTuple):
    """How to make a call like an earlier one, without binding its arguments."""

    holds: Guard
    #: The static arguments that the guard reads: the values of some, and the positions of others.
    defaults: dict[str, Any]
    objects: dict[str, int]
    kernel: JITKernel
    positions: list[int]


@functools.cache
def _plain_tensor_types() -> frozenset[type]:
    torch = sys.modules["torch"]
    return frozenset((torch.Tensor, torch.nn.Parameter))


def _key_with_objects(flat: tuple[Any, ...]) -> Hashable:
    """For a call with arguments that the launcher cannot read, such as `self`."""
    if "torch" not in sys.modules:
        return None
    *given, names, target = flat
    tensors = _plain_tensor_types()
    objects = [(n, key_of(x)) for n, x in enumerate(given) if type(x) not in tensors]
    for position, _ in objects:
        given[position] = None
    key = shortcuts.key_of_call((*given, names, target))
    return key and (key, *objects)


class EagerFunction(_JitFunction):
    """A function that is itself the kernel. Calling it compiles if need be, and runs."""

    mode = "eager"
    _gives_kernels = False

    def __init__(self, function: Callable[..., Any], options: dict[str, Any], *more: Any) -> None:
        if options.get("out_idx") is not None:
            raise ValueError("an eager kernel returns its T.empty tensors, so it takes no out_idx")
        super().__init__(function, options, *more)
        self._function = Function(self._layers, self._outer)
        self._signature = self._function.signature
        annotations = self._function.annotations
        self._runtime = [
            name
            for name in self._signature.parameters
            if name in self._function.in_body or is_runtime_annotation(annotations.get(name))
        ]
        self._static = [name for name in self._signature.parameters if name not in self._runtime]
        #: By the key of a call, the newest first.
        self._calls: dict[Hashable, list[_Repeat]] = {}
        #: From the last call that passed just the kernel's own arguments.
        self._latest: tuple[Guard, dict[str, Any], JITKernel, str | None] | None = None

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            bound = self._signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"'{self._function.name}': {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def _pick(self, given: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        if missing := [name for name in names if name not in given]:
            raise TypeError(f"'{self._function.name}' needs a value for '{missing[0]}'")
        return {name: given[name] for name in names}

    def _specialize(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialization:
        parameters = self._signature.parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        sizes = {} if takes_any else {k: v for k, v in kwargs.items() if k not in parameters}
        given = self._bind(args, {k: v for k, v in kwargs.items() if k not in sizes})
        return self._specialize_bound(given, sizes)

    def _specialize_bound(self, given: Mapping[str, Any], sizes: dict[str, Any]) -> Specialization:
        statics = self._pick(given, self._static)
        dtypes = read_dtypes(self._function.typed_by_argument, given)
        replays: Replays = {}

        def probe() -> _Variant:
            for name, value in statics.items():
                if arrays.is_torch(value) or dlpack.is_array(value):
                    raise TypeError(
                        f"parameter '{name}' is static, but got a tensor; annotate it with "
                        "T.Tensor(shape, dtype)"
                    )
            return _Variant({}, self._function.find_consts(statics, dtypes, replays))

        variant = self._variant(statics, probe, *dtypes.values())
        places = variant.value.const_places
        for name, size in sizes.items():
            if name not in places:
                raise TypeError(f"'{self._function.name}' has no parameter or T.const '{name}'")
            if not isinstance(size, numbers.Integral):
                raise TypeError(f"the T.const '{name}' takes an int, not {size!r}")
        consts = {
            name: int(sizes[name]) if name in sizes else read_size(name, place, given)
            for name, place in places.items()
        }
        trace = functools.partial(self._function.trace, statics, consts, dtypes, replays)
        return Specialization(variant, tuple(consts.values()), trace)

    def _remember(
        self,
        call: Hashable,
        given: Mapping[str, Any],
        numbers: Mapping[str, Any],
        holds: Guard,
        kernel: JITKernel,
    ) -> None:
        """`numbers` says where each parameter stands among the call's arguments."""
        statics = {name: given[name] for name in self._static if not values.is_plain(given[name])}
        objects = {name: numbers[name] for name in statics if name in numbers}
        positions: list[Any] = [numbers.get(name) for name in self._runtime]
        # An argument that is left to its default, or that `*args` takes, has no position.
        has_positions = all(isinstance(each, int) for each in (*positions, *objects.values()))
        # The key has only the type of any other array, and not its shape.
        is_in_key = all(
            values.is_plain(given[name]) or type(given[name]) in _plain_tensor_types()
            for name in self._runtime
        )
        if not (has_positions and is_in_key):
            return
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        defaults = {name: value for name, value in statics.items() if name not in objects}
        repeat = _Repeat(holds, defaults, objects, kernel, positions)
        self._calls[call] = [repeat, *self._calls.get(call, ())[: MOST_ENTRIES - 1]]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_reading():
            return dynamo.hooks.call(self, args, kwargs)
        target, reuses = shortcuts.getenv("TEGULA_TARGET"), cache.reuses_kernels()
        if self._latest and reuses and not kwargs:
            holds, statics, kernel, earlier_target = self._latest
            # The kernel repeats only calls that suit it, so it can be asked without a key.
            if target == earlier_target and holds(statics):
                results = kernel._table.repeat(args)
                if results is not NotImplemented:
                    return results
        flat = *args, *kwargs.values(), tuple(kwargs), target
        call = reuses and (shortcuts.key_of_call(flat) or _key_with_objects(flat))
        for holds, statics, objects, kernel, positions in self._calls.get(call, ()):
            if objects:
                statics = statics | {name: flat[position] for name, position in objects.items()}
            if holds(statics):
                if not kwargs and positions == [*range(len(args))]:
                    self._latest = holds, statics, kernel, target
                return kernel(*[flat[position] for position in positions])
        given = self._bind(args, kwargs)
        arguments = self._pick(given, self._runtime).values()
        specialization = self._specialize_bound(given, {})
        kernel = self._kernel(*specialization)
        results = kernel(*arguments)
        # Without a tensor, the key would not say which device the call is for.
        if call and any(map(arrays.is_torch, arguments)):
            named = {name: number for number, name in enumerate(kwargs, len(args))}
            numbers = self._signature.bind_partial(*range(len(args)), **named).arguments
            self._remember(call, given, numbers, specialization.variant.holds, kernel)
        return results


def _is_eager(function: Callable[..., Any], outer: Mapping[str, Any]) -> bool:
    if not inspect.isfunction(function):
        return False
    definition = source.find_definition(function)
    if definition is None:
        # The eager style then says that it needs the source.
        if "Kernel" in function.__code__.co_names:
            return True
    elif _launches_kernel(definition) or source.annotated_in_body(definition):
        return True
    annotations = source.annotations_of(function, outer)
    return any(isinstance(annotation, TensorType) for annotation in annotations.values())


def _named_in_annotations(function: Any, outer: Mapping[str, Any]) -> dict[str, Any]:
    """The rest of those variables would be kept alive, and pickled, for nothing."""
    if not outer:
        return {}
    names = {*uses_of(function).globals, *re.findall(r"\w+", str(function.__annotations__))}
    return {name: value for name, value in outer.items() if name in names}


@overload
def jit(function: PrimFunc, /, **options: Any) -> JITKernel: ...
@overload
def jit(function: Callable[..., Any], /, **options: Any) -> _JitFunction: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], _JitFunction]: ...
def jit(function: Any = None, /, **options: Any) -> Any:
    """Makes a kernel of a function, with the options of `tegula.compile`.

    A function that returns a `T.prim_func` gives a kernel when called. A function that holds a
    `T.Kernel` itself runs when called.
    """
    function = options.pop("func", None) if function is None else function
    inspect.signature(compile).bind(None, **options)

    # Kernels are kept, so they could not follow a later change to these.
    options = {name: copy.copy(x) if type(x) in (dict, list) else x for name, x in options.items()}

    def decorate_in(frame: types.FrameType, function: Any) -> Any:
        if isinstance(function, PrimFunc):
            return compile(function, **options)
        if not callable(function):
            raise TypeError(f"tegula.jit takes a function, and options by name; got {function!r}")
        layers, outer = layers_of(function, frame), source.surroundings(frame)
        if _is_eager(layers[-1], outer):
            outer = _named_in_annotations(layers[-1], outer)
            return EagerFunction(function, options, layers[1:], outer)
        return LazyFunction(function, options, layers[1:])

    def decorate(function: Any, depth: int = 1) -> Any:
        frame = sys._getframe(depth)
        if isinstance(function, types.MethodType) and not _is_eager(function.__func__, {}):
            return LazyFunction(function, options)
        return methods.decorate_any(function, functools.partial(decorate_in, frame))

    return decorate if function is None else decorate(function, 2)
