"""Registers a kernel with `torch.library`."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch._library.autograd import make_autograd_impl

from tegula._ir.dtypes import dtype
from tegula._ir.equations import solve
from tegula._ir.sizes import stored_geometry
from tegula._launch import arrays, history, torch_calls
from tegula._torch.forms import Form, dtype_name, geometry_of


def _as_text(value: Any) -> Any:
    return dtype_name(value) if isinstance(value, (dtype, torch.dtype)) else value


class _TakesDtypes(torch.library.CustomOpDef):
    """The schema has their names, since the language has dtypes that torch lacks."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        named = {name: _as_text(value) for name, value in kwargs.items()}
        return self._opoverload(*[_as_text(each) for each in args], **named)


class Operator:
    def __init__(self, name: str, form: Form, mutated: Collection[str]) -> None:
        self._name, self._form, self.mutated = name, form, mutated
        self._names = [slot.name for slot in form.slots]
        self._tensors = [slot.name for slot in form.slots if slot.is_tensor]
        self._defaults = {slot.name: slot.default for slot in form.slots}
        if unknown := [each for each in mutated if each not in self._tensors]:
            raise ValueError(
                f"{name}: mutates_args names '{unknown[0]}', but the tensors are {self._tensors}"
            )
        if not (form.results or mutated):
            raise ValueError(
                f"{name} would have no effect; compile the kernel with out_idx, or list the "
                "tensors that it writes to in mutates_args"
            )
        self.definition = torch.library.custom_op(
            name, self._run, mutates_args=mutated, schema=self._schema()
        )
        self.definition.register_fake(self._fake)
        self._dtypes = {slot.name: slot.as_dtype for slot in form.slots if slot.as_dtype}
        if self._dtypes:
            self.definition.__class__ = _TakesDtypes
        self._autograd = make_autograd_impl(self.definition._opoverload, self.definition)
        # These come before the rule that torch has registered for all devices.
        for key in ("AutogradCPU", "AutogradCUDA"):
            self.definition._lib.impl(name, self._track, key, with_keyset=True)

    def _track(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
        """Torch's own rule drops tangents, and leaves a written tensor with its old history."""
        torch_calls.refuse_tangents(self._name, args)
        result = self._autograd(keys, *args, **kwargs)
        if self.mutated and torch_calls.needs_gradient(args):
            # A tracer would trace the backward pass, and so raise even where none follows.
            named = self._named(args, kwargs)
            written = [named[x] for x in self.mutated if type(named[x]) is torch.Tensor]
            history.forbid_gradients(self._name, args, written)
        return result

    def _schema(self) -> str:
        parts: list[str] = []
        for position, (name, kind, default, is_keyword_only, _) in enumerate(self._form.slots):
            if is_keyword_only and "*" not in parts:
                parts.append("*")
            if name in self.mutated:
                kind = kind.replace("Tensor", f"Tensor(a{position}!)")
            literal = json.dumps(default) if isinstance(default, str) else repr(default)
            suffix = "" if default is inspect.Parameter.empty else f"={literal}"
            parts.append(f"{kind} {name}{suffix}")
        return f"({', '.join(parts)}) -> ({', '.join(['Tensor'] * len(self._form.results))})"

    def _named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = {**self._defaults, **dict(zip(self._names, args, strict=False)), **kwargs}
        return named | {name: as_dtype(named[name]) for name, as_dtype in self._dtypes.items()}

    def _first_tensor(self, named: Mapping[str, Any]) -> torch.Tensor:
        tensors = [named[name] for name in self._tensors if named[name] is not None]
        if not tensors:
            raise ValueError(f"{self._name} needs a tensor, whose device it runs on")
        return tensors[0]

    def _returned(self, results: Sequence[torch.Tensor]) -> Any:
        if len(results) != len(self._form.results):
            raise TypeError(
                f"{self._name} gave {len(results)} tensors, and its return statement lists "
                f"{len(self._form.results)}; name each of them there"
            )
        return tuple(results) if len(results) > 1 else results[0] if results else None

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        named = self._named(args, kwargs)
        kernel = self._form.kernel(named, self._first_tensor(named).get_device())
        launcher = kernel._launcher.to_simulate(named.values()) or kernel._launcher
        for name in launcher.written_inputs:
            if name not in self.mutated:
                raise ValueError(f"{self._name} writes to '{name}'; add that to mutates_args")
        values = []
        for each in launcher.inputs:
            needs_rows = each.shape is not None and each.strides is None
            may_copy = needs_rows and each.name not in self.mutated
            value = named[each.name]
            values.append(value.contiguous() if may_copy and value is not None else value)
        result = kernel(*values)
        return self._returned([result] if arrays.is_torch(result) else result or [])

    def _fake(self, *args: Any, **kwargs: Any) -> Any:
        named = self._named(args, kwargs)
        inputs, outputs = self._form.parameters(named)
        sizes = {each.name: named[each.name] for each in inputs if each.shape is None}
        tensors = [(each, named[each.name]) for each in inputs if each.shape is not None]
        solve([(p, None if x is None else geometry_of(x, p._packing)) for p, x in tensors], sizes)
        device = self._first_tensor(named).device
        return self._returned(
            [
                torch.empty(stored_geometry(x, sizes)[0], dtype=x.dtype.as_torch(), device=device)
                for x in outputs
            ]
        )

    def register_backward(self, backward: Callable[..., Any]) -> None:
        results, known = self._form.results, self._form.results + self._names
        parameters = list(inspect.signature(backward).parameters)
        wanted = parameters[len(results) :]
        if len(parameters) < len(results) or not set(wanted) <= set(known):
            raise TypeError(
                f"{self._name}: backward takes a gradient for each of {results}, and then any of "
                f"{known} by name; it has {parameters}"
            )

        def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
            named = self._named(inputs, keyword_only_inputs or {})
            named |= zip(results, output if len(results) > 1 else [output], strict=True)
            tensors = {name: named[name] for name in wanted if torch.is_tensor(named[name])}
            ctx.others = {name: named[name] for name in wanted if name not in tensors}
            ctx.tensor_names = list(tensors)
            ctx.save_for_backward(*tensors.values())

        def differentiate(ctx: Any, *gradients: torch.Tensor) -> tuple[Any, ...]:
            saved = dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
            found = backward(*gradients, **saved, **ctx.others)
            found = found if isinstance(found, tuple | list) else [found]
            if len(found) != len(self._tensors):
                raise ValueError(
                    f"{self._name}: backward must return a gradient or None for each of "
                    f"{self._tensors}, but gave {len(found)}"
                )
            by_name = dict(zip(self._tensors, found, strict=True))
            return tuple(map(by_name.get, self._names[: len(ctx.needs_input_grad)]))

        self.definition.register_autograd(differentiate, setup_context=save)
