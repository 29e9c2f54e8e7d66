"""Presents both styles of kernel as torch's operators need them: with a schema, ahead of a call."""

import abc
import ast
import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tegula._compiler import targets
from tegula._frontend import source
from tegula._ir.dtypes import Packing, dtype, tfloat32
from tegula._ir.parameters import Parameter, pointer
from tegula._ir.sizes import Geometry
from tegula._launch.arrays import HOST, Array, unpacked
from tegula._runtime.constants import read_dtypes, read_size
from tegula._runtime.jit import EagerFunction
from tegula._runtime.kernel import JITKernel
from tegula.autotuner._function import TunedFunction

_NO_DEFAULT = inspect.Parameter.empty
#: Any tensor may be None, and the call says so if the kernel needs it.
_TENSOR = "Tensor?"
_STATIC_TYPES = (bool, int, float, str)


class Slot(NamedTuple):
    """A parameter of the operator."""

    name: str
    #: In the language of torch's schemas.
    type: str
    default: Any = _NO_DEFAULT
    is_keyword_only: bool = False
    #: For a dtype, which a schema holds as its name: what makes of that the kind that is expected.
    as_dtype: Callable[[str], Any] | None = None

    @property
    def is_tensor(self) -> bool:
        return self.type.startswith("Tensor")


class Form(abc.ABC):
    slots: list[Slot]
    #: The names of the tensors that a call returns.
    results: list[str]

    @abc.abstractmethod
    def kernel(self, named: Mapping[str, Any], device: int) -> JITKernel:
        """The one to run for these arguments."""

    def sample(self, named: Mapping[str, Any], device: int) -> JITKernel:
        """One that reads and writes the same arguments. The tensors may be fake."""
        return self.kernel(named, device)

    @abc.abstractmethod
    def parameters(
        self, named: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Parameter]]:
        """Its inputs and its outputs. The tensors may be fake, and nothing is compiled."""


def geometry_of(tensor: torch.Tensor, packing: Packing) -> Geometry:
    return unpacked(Array(0, tensor.shape, tensor.stride(), tensor.dtype, HOST), packing)


def _scalar_type(kind: dtype) -> str:
    if kind is pointer:
        return _TENSOR
    return kind.kind if kind.kind in ("bool", "float") else "SymInt"


class CompiledForm(Form):
    def __init__(self, current: Callable[[], JITKernel]) -> None:
        """All the kernels that `current` gives must have the same parameters."""
        self._current, launcher = current, current()._launcher
        self._inputs, self._outputs = launcher.inputs, launcher.outputs
        self.slots = [
            Slot(each.name, _scalar_type(each.dtype) if each.shape is None else _TENSOR)
            for each in self._inputs
        ]
        self.results = [each.name for each in self._outputs]

    def kernel(self, named: Mapping[str, Any], device: int) -> JITKernel:
        return self._current()

    def parameters(
        self, named: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Parameter]]:
        return self._inputs, self._outputs


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef):
            yield child
            yield from _own_nodes(child)


def _type_in_body(annotation: ast.expr) -> str:
    """Only a call can evaluate such an annotation, but its syntax tells a tensor from a number."""
    is_pointer = ast.unparse(annotation).endswith("ptr")
    return _TENSOR if is_pointer or isinstance(annotation, ast.Call | ast.Subscript) else "Scalar"


def dtype_name(value: Any) -> str:
    return value._name if isinstance(value, dtype) else str(value).removeprefix("torch.")


def named_dtype(name: str) -> dtype:
    return tfloat32 if name == tfloat32._name else dtype(name)


def _dtype_kind(parameter: inspect.Parameter) -> Callable[[str], Any] | None:
    """Without a default or an annotation, a dtype is known only by its parameter's name."""
    name, default, annotation = parameter.name, parameter.default, parameter.annotation
    kind = annotation if default is _NO_DEFAULT else type(default)
    if kind is torch.dtype:
        return lambda text: dtype(text).as_torch()
    is_named = name.endswith("dtype") and kind in (_NO_DEFAULT, str)
    return str if is_named and kind is str else named_dtype if is_named or kind is dtype else None


class EagerForm(Form):
    def __init__(self, function: Any, fixed: Mapping[str, Any], keeps_statics: bool = True) -> None:
        self._function: EagerFunction = function
        if unknown := [name for name in fixed if name not in function._static]:
            raise TypeError(f"'{function.__name__}' has no static parameter '{unknown[0]}'")
        self._fixed = dict(fixed)
        nodes = list(_own_nodes(source.definition_of(function._layers[-1])))
        in_body = {
            ast.unparse(node.target): node.annotation
            for node in nodes
            if isinstance(node, ast.AnnAssign)
        }
        self.slots = []
        for name, each in function._signature.parameters.items():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise TypeError(f"an operator has fixed parameters, unlike '{each}'")
            if name in fixed:
                continue
            is_kept, is_keyword = (
                keeps_statics or name in function._runtime,
                each.kind is each.KEYWORD_ONLY,
            )
            if is_kept and name in function._static and (as_dtype := _dtype_kind(each)):
                default = each.default if each.default is _NO_DEFAULT else dtype_name(each.default)
                self.slots.append(Slot(name, "str", default, is_keyword, as_dtype))
            elif is_kept and (kind := self._type_of(each, in_body)):
                self.slots.append(Slot(name, kind, each.default, is_keyword))
            elif each.default is not _NO_DEFAULT:
                self._fixed[name] = each.default
        returned = [node.value for node in nodes if isinstance(node, ast.Return) and node.value]
        values = getattr(returned[-1], "elts", returned[-1:]) if returned else []
        self.results = [text for text in map(ast.unparse, values) if text != "None"]

    def _type_of(self, parameter: inspect.Parameter, in_body: Mapping[str, ast.expr]) -> str | None:
        """None for a static parameter whose default no schema can hold."""
        traced, name = self._function._function, parameter.name
        annotation = traced.annotations.get(name)
        if name in traced.in_body:
            return _type_in_body(in_body[name])
        if name in self._function._runtime:
            return _scalar_type(annotation) if isinstance(annotation, dtype) else _TENSOR
        if parameter.default is _NO_DEFAULT:
            return annotation.__name__ if annotation in _STATIC_TYPES else "Scalar"
        kind = type(parameter.default)
        if kind not in _STATIC_TYPES:
            return None
        return "float" if annotation is float else kind.__name__

    def kernel(self, named: Mapping[str, Any], device: int) -> JITKernel:
        function = self._function
        specialization = function._specialize((), {**named, **self._fixed})
        target = function._options.get("target") or "auto"
        if device == HOST:
            chip = "cpu" if target == "auto" else targets.resolve(target)
        else:
            with torch.cuda.device(device):
                chip = targets.resolve(target)
        return function._kernel(*specialization, chip)

    def parameters(
        self, named: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Parameter]]:
        return self._traced({**named, **self._fixed})

    def _traced(self, given: Mapping[str, Any]) -> tuple[Sequence[Parameter], Sequence[Parameter]]:
        function = self._function
        statics = {name: given[name] for name in function._static}
        dtypes = read_dtypes(function._function.typed_by_argument, given)
        places = function._function.find_consts(statics, dtypes)
        consts = {name: read_size(name, each, given) for name, each in places.items()}
        func = function._function.trace(statics, consts, dtypes)
        inputs = [func._parameters[position] for position in func._declared]
        return inputs, [func._parameters[position] for position in func._returned]


class TunedForm(EagerForm):
    """It has no static parameters, since only a call shows which of them are tuned."""

    def __init__(self, tuned: TunedFunction, fixed: Mapping[str, Any]) -> None:
        super().__init__(tuned._function, fixed, keeps_statics=False)
        self._tuned, self._fixed = tuned, dict(fixed)

    def kernel(self, named: Mapping[str, Any], device: int) -> JITKernel:
        with contextlib.nullcontext() if device == HOST else torch.cuda.device(device):
            return self._tuned.compile(**named, **self._fixed)

    def parameters(
        self, named: Mapping[str, Any]
    ) -> tuple[Sequence[Parameter], Sequence[Parameter]]:
        """Those of any configuration, since all give results of the same shapes."""
        return self._for_first_config(named, self._traced)

    def sample(self, named: Mapping[str, Any], device: int) -> JITKernel:
        return self._for_first_config(named, lambda given: EagerForm.kernel(self, given, device))

    def _for_first_config(self, named: Mapping[str, Any], work: Callable[[Any], Any]) -> Any:
        """That for which it succeeds."""
        given, parameters = {**named, **self._fixed}, self._function._signature.parameters
        *configs, last = self._tuned._configs_for(self._tuned._describe((), given))
        defaults = {name: x.default for name, x in parameters.items()}
        for config in configs:
            with contextlib.suppress(Exception):
                return work(defaults | self._tuned._split(config)[1] | given)
        return work(defaults | self._tuned._split(last)[1] | given)
