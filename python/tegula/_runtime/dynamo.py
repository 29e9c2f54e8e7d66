"""What kernels and jitted functions need to be called inside `torch.compile`, without torch."""

import itertools
import sys
import types
import weakref
from typing import Any

#: `call(callee, args, kwargs)` is set once Dynamo has been imported.
hooks = types.SimpleNamespace()
_holders = weakref.WeakValueDictionary[str, Any]()
_numbers = itertools.count()


def is_reading() -> bool:
    """Dynamo would otherwise try to make graphs of the guards and of the tracer."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def new_ticket(holder: Any) -> str:
    """It stands for the holder in a graph. As a number, Dynamo could take it for a dynamic size."""
    ticket = str(next(_numbers))
    _holders[ticket] = holder
    return ticket


def holder_of(ticket: str) -> Any:
    return _holders[ticket]
