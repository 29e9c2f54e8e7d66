"""The memory that the compiler's own schedules need, as arguments after the function's."""

from collections.abc import Callable, Iterable
from typing import Any

from tegula._drivers import cuda_driver, streams
from tegula._ir.dtypes import uint8
from tegula._ir.parameters import Scratch
from tegula._launch import arrays
from tegula._launch.arguments import Call

Launch = dict[str, Any]


def parameters_of(launches: Iterable[Launch]) -> list[Scratch]:
    """By position. For the launches of several variants, each suits them all."""
    by_position: dict[int, list[dict[str, Any]]] = {}
    for launch in launches:
        for each in launch.get("workspaces", ()):
            by_position.setdefault(each["position"], []).append(each)
    return [
        Scratch(
            uses[0]["name"],
            uint8,
            (max(each["bytes"] for each in uses),),
            is_zeroed=any(each["contents"] != "undefined" for each in uses),
        )
        for _, uses in sorted(by_position.items())
    ]


def _allocate(size: int, device: int, is_zeroed: bool) -> tuple[Any, arrays.Array]:
    """Gives what keeps the memory alive too. A call with addresses alone may have no torch."""
    if device != arrays.HOST and not streams.is_torch_on_gpu():
        memory = cuda_driver.Memory(size, device, is_zeroed)
        return memory, arrays.Array(memory.address, (size,), (1,), uint8, device)
    made = arrays.allocate((size,), uint8, device, device == arrays.HOST, is_zeroed)
    return made, arrays.describe(made, "a workspace")


def provide(
    call: Call, launches: Iterable[Launch], is_one_round: Callable[[Launch], bool] | None = None
) -> Call:
    """The call with new workspaces. Tickets are cleared only where a second round draws them."""
    for launch in launches:
        for each in launch.get("workspaces", ()):
            is_idle = each["contents"] == "tickets" and is_one_round and is_one_round(launch)
            is_zeroed = each["contents"] != "undefined" and not is_idle
            made, array = _allocate(each["bytes"], call.device, is_zeroed)
            call = call._replace(
                arguments=(*call.arguments, array),
                workspaces=(*call.workspaces, (made, is_zeroed)),
                undefined=(*call.undefined, *[each["position"]] * (not is_zeroed)),
            )
    return call
