"""Passes in Python that `tile-opt` can run by a flag."""

import dataclasses
import inspect
import re
import shlex
import sys
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tegula._compiler import python_passes
from tegula._ir.core import new_context
from tegula._mlir import ir

_Function = TypeVar("_Function", bound=Callable[..., object])
#: Its severity, its location as text or "", and its message.
_Diagnostic = tuple[str, str, str]
_TRUTHS = {"": True, "true": True, "1": True, "false": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Registered:
    flag: str
    function: Callable[..., object]

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "A pass in Python").partition("\n")[0]

    def _options(self, text: str) -> dict[str, Any]:
        """Each is a parameter after the module. It has the type of its default, or is a string."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        known, options = {x.name.replace("_", "-"): x for x in parameters}, {}
        for word in shlex.split(re.sub(r"=\{(.*?)\}", lambda x: "=" + shlex.quote(x[1]), text)):
            name, _, value = word.partition("=")
            if name not in known:
                listing = f"it has {', '.join(known)}" if known else "it has none"
                raise ValueError(f"--{self.flag} has no option '{name}'; {listing}")
            kind: Any = type(known[name].default)
            convert = _TRUTHS.__getitem__ if kind is bool else kind if kind in (int, float) else str
            try:
                options[known[name].name] = convert(value)
            except (KeyError, ValueError):
                wanted = f"{'an' if kind is int else 'a'} {kind.__name__}"
                raise ValueError(f"'{name}' of --{self.flag} is {wanted}, not {value!r}") from None
        return options

    def run_on_text(self, text: str, options: str) -> tuple[str | None, list[_Diagnostic]]:
        """The new module, or None if the pass fails."""
        diagnostics: list[_Diagnostic] = []

        def record(each: ir.Diagnostic) -> bool:
            severity = str(each.severity).rpartition(".")[2].lower()
            diagnostics.append((severity, str(each.location), each.message))
            return True

        try:
            keywords = self._options(options)
        except ValueError as error:
            return None, [("error", "", str(error))]
        with new_context() as context, context.attach_diagnostic_handler(record):
            context.allow_unregistered_dialects = True
            module = ir.Module.parse(text)
            context.allow_unregistered_dialects = False
            try:
                with module.operation.location:
                    python_passes.check_result(self.function(module, **keywords), module)
                module.operation.verify()
            except ir.MLIRError as error:
                for each in error.error_diagnostics:
                    diagnostics.append(("error", str(each.location), each.message))
                diagnostics.append(
                    ("error", "", f"the pass --{self.flag} failed, or left invalid IR")
                )
            except (Exception, SystemExit) as error:
                traceback.print_exc()
                message = f"the pass --{self.flag} raised {type(error).__name__}: {error}"
                diagnostics.append(("error", "", message))
            sys.stdout.flush()
            if any(severity == "error" for severity, _, _ in diagnostics):
                return None, diagnostics
            return module.operation.get_asm(enable_debug_info=True), diagnostics


REGISTERED: list[Registered] = []


@overload
def register(flag: str, /) -> Callable[[_Function], _Function]: ...
@overload
def register(function: _Function, /) -> _Function: ...


def register(given: Any, /) -> Any:
    """A decorator that gives a pass a flag under `tile-opt --load-python-pass`.

    The flag is the function's name with dashes, or the one in `@register("my-flag")`.
    """

    def add(function: Any, flag: str | None = None) -> Any:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"a pass is a function of a module, not {function!r}")
        flag = function.__name__.strip("_").replace("_", "-") if flag is None else flag
        if not re.fullmatch(r"[A-Za-z][\w-]*", flag, re.ASCII):
            raise ValueError(f"a flag is made of letters, digits and dashes, unlike {flag!r}")
        REGISTERED.append(Registered(flag, function))
        return function

    return (lambda function: add(function, given)) if isinstance(given, str) else add(given)
