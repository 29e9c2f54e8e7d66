"""The decorator, in its lazy and eager styles."""

from __future__ import annotations

import abc
import ast
import functools
import inspect
import numbers
import os
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, overload

from tegula import _dlpack
from tegula._compiler import cache, targets
from tegula._compiler.python_passes import Pass
from tegula._kernel import JITKernel
from tegula._runtime import arrays, shortcuts
from tegula._runtime.sizes import unpacked
from tegula._specialization import Surroundings, key_of
from tegula._tracer import source, syntax
from tegula._tracer.program import ConstPlace, Function, PrimFunc, is_runtime_annotation
from tegula._tracer.signature import TensorType


def compile(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    *,
    target: targets.Target = "auto",
    pass_configs: Mapping[str, Any] | None = None,
    passes: Sequence[Pass] | None = None,
    execution_backend: Any = None,
    target_host: Any = None,
    verbose: bool = False,
    compile_flags: Any = None,
    debug_root_path: str | None = None,
) -> JITKernel:
    """Compiles a `T.prim_func`. Each call allocates and returns the parameters at `out_idx`.

    `passes` are your own, in Python; see `tegula.passes`. The options after that are accepted for
    TileLang's sake and have no effect.
    """
    return JITKernel(func, out_idx, target=target, pass_configs=pass_configs, passes=passes)


def _in_parallel(
    build: Callable[[Any], JITKernel], items: Iterable[Any], workers: int | None, is_lenient: bool
) -> list[Any]:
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
    **options: Any,
) -> list[Any]:
    """`compile` for each function, on several threads. With `ignore_error` a failure gives None."""
    inspect.signature(compile).bind(None, **options)
    # Only this thread knows its current GPU.
    options["target"] = targets.resolve(options.get("target"))
    build = functools.partial(compile, out_idx=out_idx, **options)
    return _in_parallel(build, funcs, num_workers, ignore_error)


def _launches_kernel(node: ast.AST) -> bool:
    """Whether a `with ...Kernel(...)` stands in the function itself, and not in one inside it."""
    return any(
        isinstance(item.context_expr, ast.Call)
        and ast.unparse(item.context_expr.func).endswith("Kernel")
        for statement in syntax.statements_within(node, skipping=ast.FunctionDef)
        for item in getattr(statement, "items", ())
    )


_MOST_CALLS = 1024
Specialization = tuple[Hashable, Callable[[], PrimFunc]]


class _JitFunction(abc.ABC):
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._options = options
        self._signature = inspect.signature(function)
        self._surroundings = Surroundings(function)
        self._kernels: dict[Hashable, JITKernel] = {}

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @abc.abstractmethod
    def _specialize(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Specialization:
        """The key of a call, None if it can have none, and a function that traces it."""

    def _forget(self) -> None:
        self._kernels.clear()

    def _forget_if_outdated(self) -> None:
        if self._surroundings.have_changed():
            self._forget()

    def _key(self, statics: Mapping[str, Any]) -> Hashable:
        self._forget_if_outdated()
        return key_of(tuple(statics.values()))

    def _kernel(self, key: Hashable, trace: Callable[[], PrimFunc], chip: str = "") -> JITKernel:
        options = dict(self._options)
        options["target"] = chip or targets.resolve(options.get("target"))
        if not cache.is_enabled():
            return compile(trace(), **options)
        func = None
        if key is None:
            func = trace()
            key = repr(func)
        key = (key, options["target"])
        if (kernel := self._kernels.get(key)) is None:
            kernel = self._kernels[key] = compile(func or trace(), **options)
        return kernel

    def get_tir(self, /, *args: Any, **kwargs: Any) -> PrimFunc:
        """The traced function, not yet compiled."""
        return self._specialize(args, kwargs)[1]()

    def compile(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel, without running it. `T.const` names may be passed in place of tensors."""
        return self._kernel(*self._specialize(args, kwargs))

    def get_kernel_source(self, /, *args: Any, **kwargs: Any) -> str:
        """The target's assembly."""
        return self.compile(*args, **kwargs).get_kernel_source()

    def par_compile(
        self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False
    ) -> list[Any]:
        """`compile` for each dict or tuple of arguments, as in `tegula.par_compile`."""
        chip = targets.resolve(self._options.get("target"))

        def build(config: Any) -> JITKernel:
            args, kwargs = ((), config) if isinstance(config, Mapping) else (config, {})
            return self._kernel(*self._specialize(args, kwargs), chip)

        return _in_parallel(build, configs, num_workers, ignore_error)


class LazyFunction(_JitFunction):
    """Ordinary Python that returns a `T.prim_func`. Calling it gives the kernel."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options)
        self._factory = function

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
        return self._key(bound.arguments), trace

    def __call__(self, /, *args: Any, **kwargs: Any) -> JITKernel:
        return self.compile(*args, **kwargs)


class EagerFunction(_JitFunction):
    """A function that is itself the kernel. Calling it compiles if need be, and runs."""

    def __init__(
        self, function: Callable[..., Any], outer: Mapping[str, Any], options: dict[str, Any]
    ) -> None:
        if options.get("out_idx") is not None:
            raise ValueError("an eager kernel returns its T.empty tensors, so it takes no out_idx")
        super().__init__(function, options)
        self._function = Function(function, outer)
        annotations = self._function.annotations
        self._runtime = [
            name
            for name in self._signature.parameters
            if name in self._function.in_body or is_runtime_annotation(annotations.get(name))
        ]
        self._static = [name for name in self._signature.parameters if name not in self._runtime]
        self._const_places: dict[Hashable, dict[str, ConstPlace]] = {}
        #: For each signature seen: its kernel, and where the kernel's arguments stand.
        self._calls: dict[Hashable, tuple[JITKernel, list[int]]] = {}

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
        key = self._key(statics)
        places = None if key is None else self._const_places.get(key)
        if places is None:
            for name, value in statics.items():
                if arrays.is_torch(value) or _dlpack.is_array(value):
                    raise TypeError(
                        f"parameter '{name}' is static, but got a tensor; annotate it with "
                        "T.Tensor(shape, dtype)"
                    )
            places = self._const_places[key] = self._function.find_consts(statics)
        for name, size in sizes.items():
            if name not in places:
                raise TypeError(f"'{self._function.name}' has no parameter or T.const '{name}'")
            if not isinstance(size, numbers.Integral):
                raise TypeError(f"the T.const '{name}' takes an int, not {size!r}")
        consts = {
            name: int(sizes[name]) if name in sizes else _read_size(name, given, place)
            for name, place in places.items()
        }
        trace = functools.partial(self._function.trace, statics, consts)
        return key and (key, *consts.values()), trace

    def _forget(self) -> None:
        super()._forget()
        self._const_places.clear()
        self._calls.clear()

    def _remember(
        self, call: Hashable, kernel: JITKernel, count: int, names: Iterable[str]
    ) -> None:
        numbers = {name: number for number, name in enumerate(names, count)}
        positions = self._signature.bind_partial(*range(count), **numbers).arguments
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        # An argument that is left to its default has no place.
        if all(isinstance(positions.get(name), int) for name in self._runtime):
            self._calls[call] = kernel, [positions[name] for name in self._runtime]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        flat = *args, *kwargs.values(), tuple(kwargs), os.environ.get("TEGULA_TARGET")
        call = shortcuts.key_of_call(flat) if cache.is_enabled() else None
        self._forget_if_outdated()
        if known := self._calls.get(call):
            return known[0](*[flat[position] for position in known[1]])
        given = self._bind(args, kwargs)
        arguments = self._pick(given, self._runtime).values()
        key, trace = self._specialize_bound(given, {})
        kernel = self._kernel(key, trace)
        results = kernel(*arguments)
        # Without a tensor, the signature would not say which device the call is for.
        if call and key and any(map(arrays.is_torch, arguments)):
            self._remember(call, kernel, len(args), kwargs)
        return results


def _read_size(name: str, given: Mapping[str, Any], place: ConstPlace) -> int:
    parameter, field, dim, packing = place
    tensor = given.get(parameter)
    if tensor is None:
        raise TypeError(f"the T.const '{name}' needs either the tensor '{parameter}' or {name}=...")
    if _dlpack.is_foreign(tensor.__class__):
        tensor = _dlpack.borrow(tensor, parameter)
    shape, strides = unpacked(arrays.describe(tensor, parameter), packing)
    sizes = shape if field == "shape" else strides
    if dim >= len(sizes):
        raise ValueError(
            f"parameter '{parameter}' has at least {dim + 1} dimensions, but got shape "
            f"{tuple(tensor.shape)}"
        )
    return sizes[dim]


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
    inspect.signature(compile).bind(None, **options)

    def decorate(function: Callable[..., Any], depth: int = 1) -> Any:
        outer = source.surroundings(sys._getframe(depth))
        if isinstance(function, PrimFunc):
            return compile(function, **options)
        if not callable(function):
            raise TypeError(f"tegula.jit takes a function, and options by name; got {function!r}")
        if _is_eager(function, outer):
            return EagerFunction(function, outer, options)
        return LazyFunction(function, options)

    return decorate if function is None else decorate(function, 2)
