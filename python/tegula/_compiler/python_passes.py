"""Passes that a user writes in Python, and how one is run."""

import dataclasses
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any

from tegula._errors import CompileError
from tegula._ir.core import Diagnostics, describe_errors, native, operations_in
from tegula._mlir import ir


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    """A function that changes an `ir.Module` in place, `before` or `after` a pass of the pipeline.

    Give a list of these as the option `passes` of `tegula.compile` or `tegula.jit`.
    """

    function: Callable[[Any], object]
    _: dataclasses.KW_ONLY
    before: str | None = None
    after: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"a pass is a function of a module, not {self.function!r}")
        if (self.before is None) == (self.after is None):
            raise TypeError("a pass needs one of before= and after=, such as after='tile-simplify'")

    def __getstate__(self) -> bytes:
        # Unlike pickle, it takes lambdas and closures.
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        import pickle

        vars(self).update(pickle.loads(state))


def name_of(step: Pass) -> str:
    return getattr(step.function, "__name__", type(step.function).__name__)


def position_of(step: Pass, chip: str) -> int:
    """How many of the pipeline's own passes come first."""
    flags, anchor = native.pipeline_passes(chip), step.before or step.after
    if anchor not in flags:
        raise ValueError(
            f"the pass '{name_of(step)}' is placed at {anchor!r}, which the pipeline for {chip} "
            f"lacks; it has {', '.join(flags)}"
        )
    return flags.index(anchor) + (step.before is None)


def checked(passes: Iterable[Pass] | None) -> tuple[Pass, ...]:
    """Copies, which equal no others, since a function may do something else the next time."""
    given = tuple(passes) if isinstance(passes, list | tuple) else None
    if passes is not None and (given is None or not all(isinstance(x, Pass) for x in given)):
        raise TypeError(f"passes is a list of tegula.passes.Pass, not {passes!r}")
    return tuple(map(dataclasses.replace, given or ()))


def _interface(module: ir.Module) -> list[str]:
    """What a call takes on trust, as it is not read back from the module."""
    attributes = module.operation.attributes
    functions = [op for op in module.body.operations if op.operation.name == "func.func"]
    return [
        str(attributes["tile.target"]) if "tile.target" in attributes else "",
        *(str(function.attributes["function_type"]) for function in functions),
    ]


def check_result(result: object, module: ir.Module) -> None:
    if isinstance(result, Generator | Coroutine):
        result.close()
        raise TypeError("it yields or is async, so its body never ran")
    if isinstance(result, ir.Module) and result is not module:
        raise TypeError("it returned a new module; it must change the one that it gets")


def run(step: Pass, module: ir.Module) -> None:
    """The module is valid afterwards, or this raises `CompileError`."""
    title, interface = f"the pass '{name_of(step)}'", _interface(module)
    diagnostics: Diagnostics = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        is_error = diagnostic.severity == ir.DiagnosticSeverity.ERROR
        diagnostics.append((is_error, diagnostic.location, diagnostic.message.encode()))
        return True

    context = module.context
    with context, module.operation.location, context.attach_diagnostic_handler(record):
        try:
            check_result(step.function(module), module)
        except Exception as error:
            raise CompileError(f"{title} raised {type(error).__name__}: {error}") from error
    if errors := describe_errors(diagnostics):
        raise CompileError(f"{errors}\n{title} refused the kernel")
    if _interface(module) != interface:
        raise CompileError(f"{title} changed the target or the parameters, which calls rely on")
    # A plan made before the pass may be out of date. The conversion makes any that is missing.
    for op in operations_in(module):
        if op.operation.name == "tile.kernel" and "launch" in op.attributes:
            del op.attributes["launch"]
    is_valid, found, _ = native.run_pipeline(module.operation, False, "", 0, 0)
    if not is_valid:
        raise CompileError(f"{describe_errors(found)}\n{title} left invalid IR")
