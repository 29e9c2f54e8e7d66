"""Loads kernels onto an AMD GPU and launches them."""

from collections.abc import Callable
from typing import Any

from tegula._compiler.pipeline import Compiled
from tegula._drivers import hip_driver
from tegula._launch.gpu import GpuProgram


class HipProgram(GpuProgram):
    _driver, _is_amd = hip_driver, True

    def __init__(self, compiled: Compiled, chip: str, device: int) -> None:
        if (actual := hip_driver.chip_of(device)) != chip:
            raise RuntimeError(
                f"this kernel is compiled for {chip}, and cuda:{device} is {actual}; "
                "compile it with target='hip'"
            )
        super().__init__(compiled.binary, compiled.launches, device)

    def _load_module(self, image: bytes) -> Any:
        return hip_driver.fetch("hipModuleLoadData", image)

    def _unload_module(self, module: Any) -> None:
        hip_driver.check(hip_driver.api().hipModuleUnload(module))

    def _function_for(self, launch: dict[str, Any], module: Any) -> Any:
        return hip_driver.fetch("hipModuleGetFunction", module, launch["name"].encode())

    def _blocks_on_a_processor(self, function: Any, threads: int, shared_bytes: int) -> int:
        occupancy = "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
        return hip_driver.fetch(occupancy, function, threads, shared_bytes)

    def _launcher(self, launch: dict[str, Any]) -> Callable[..., Any]:
        hip, is_cooperative = hip_driver.api(), launch.get("cooperative")
        return hip.hipModuleLaunchCooperativeKernel if is_cooperative else hip.hipModuleLaunchKernel
