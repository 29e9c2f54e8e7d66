"""Sends calls on CPU tensors to the simulator."""

import contextlib
import contextvars
from collections.abc import Iterator

from tegula._compiler import targets

_chip = contextvars.ContextVar[str | None]("simulated_chip", default=None)


def simulated_chip() -> str | None:
    """The chip of the innermost `simulating` around this call, if there is one."""
    return _chip.get()


@contextlib.contextmanager
def _using(chip: str | None) -> Iterator[None]:
    token = _chip.set(chip)
    try:
        yield
    finally:
        _chip.reset(token)


def simulating(target: targets.Target) -> contextlib.AbstractContextManager[None]:
    """Every kernel that is called inside on CPU tensors is compiled for `target` and simulated.

    It holds for the current thread, as `torch.no_grad` does. Calls on a GPU's tensors still launch.
    """
    if (chip := targets.resolve(target)) == "cpu":
        raise ValueError(
            f"only a GPU can be simulated, such as 'sm_90a', and {target!r} is the CPU"
        )
    if targets.is_spirv(chip):
        raise ValueError(f"the simulator runs no SPIR-V, which {chip} has; simulate 'sm_90a'")
    return _using(chip)


def suspended() -> contextlib.AbstractContextManager[None]:
    """For calls that are timed, which the simulator would make meaningless."""
    return _using(None)
