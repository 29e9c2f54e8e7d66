"""What launches on every vendor's GPU share: loaded modules, checks, and the prepared calls."""

import abc
import ctypes
import dataclasses
import hashlib
import math
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tegula._drivers import streams
from tegula._drivers.entry_points import EntryPoints
from tegula._launch import limits, plan, workspaces
from tegula._launch.arguments import Call
from tegula._launch.devices import Driver

_MOST_PREPARED = 4096


class Prepared(NamedTuple):
    """A call of the driver. The stream goes between its two runs of arguments."""

    function: Callable[..., Any]
    leading: tuple[Any, ...]
    trailing: tuple[Any, ...]
    #: Its entry in the plan.
    launch: dict[str, Any]
    #: The memory behind each parameter with its address, and the array of those addresses.
    stored: list[tuple[Any, int]]
    pointers: Any


@dataclasses.dataclass
class _Module:
    handle: Any
    #: The programs that loaded it, and have not unloaded it.
    users: int = 0


#: By device and digest of the image, so that a kernel which is compiled again is loaded once.
_modules: dict[tuple[int, bytes], _Module] = {}
_modules_lock = threading.Lock()


class GpuProgram(abc.ABC):
    """The kernels of one function on one device. They stay loaded, since graphs may hold them."""

    _driver: Driver
    _is_amd: bool
    #: Gives the variant whose grids can be split, for a call whose grid one launch cannot take.
    for_long_grids: Callable[[], "GpuProgram"]

    def __init__(self, image: bytes, launches: Sequence[dict[str, Any]], device: int) -> None:
        self._device, self._key = device, (device, hashlib.sha256(image).digest())
        self._prepared: dict[tuple[Any, ...], list[Prepared]] = {}
        self.computes_with = plan.computes_with(launches)
        self._takes_floats = any(
            entry["type"] != "tensor_map" and not entry["type"].startswith("i")
            for launch in launches
            for entry in launch["parameters"]
        )
        with _modules_lock, self._driver.on_device(device):
            if self._key not in _modules:
                _modules[self._key] = _Module(self._load_module(image))
            module = _modules[self._key]
            module.users += 1
            self._kernels = [(x, self._function_for(x, module.handle)) for x in launches]

    @abc.abstractmethod
    def _load_module(self, image: bytes) -> Any: ...

    @abc.abstractmethod
    def _unload_module(self, module: Any) -> None: ...

    @abc.abstractmethod
    def _function_for(self, launch: dict[str, Any], module: Any) -> Any: ...

    @abc.abstractmethod
    def _blocks_on_a_processor(self, function: Any, threads: int, shared_bytes: int) -> int: ...

    @abc.abstractmethod
    def _launcher(self, launch: dict[str, Any]) -> Callable[..., Any]:
        """A function with the arguments of `cuLaunchKernel`, less the last if it is cooperative."""

    def _store(self, parameter: Any) -> tuple[Any, int]:
        """Memory that holds the parameter, and its address."""
        memory = ctypes.create_string_buffer(parameter)
        return memory, ctypes.addressof(memory)

    @property
    def device(self) -> int:
        return self._device

    def entry_points(self) -> EntryPoints | None:
        return self._driver.entry_points(self._device)

    def unload(self) -> None:
        """For a program whose launches have ended, and that no graph has captured."""
        with _modules_lock, self._driver.on_device(self._device):
            _modules[self._key].users -= 1
            if not _modules[self._key].users:
                self._unload_module(_modules.pop(self._key).handle)

    def _resident(self, launch: dict[str, Any], function: Any) -> int:
        """How many blocks of the kernel the device runs at once."""
        each = self._blocks_on_a_processor(function, launch["threads"], launch["shared_bytes"])
        return each * self._driver.processors_of(self._device)

    def _check_resident(self, launch: dict[str, Any], function: Any, blocks: int) -> None:
        if blocks > (resident := self._resident(launch, function)):
            raise ValueError(
                f"T.sync_grid needs all {blocks} blocks to run at once, and cuda:{self._device} "
                f"holds {resident} on its {self._driver.processors_of(self._device)} processors; "
                "launch fewer, and let each loop over its share of the work"
            )

    def with_workspaces(self, call: Call) -> Call:
        def is_one_round(launch: dict[str, Any]) -> bool:
            function = next(function for each, function in self._kernels if each is launch)
            return plan.grid_of(launch, call.arguments)[0] <= self._resident(launch, function)

        return workspaces.provide(call, (launch for launch, _ in self._kernels), is_one_round)

    def _prepare(self, arguments: Sequence[Any]) -> list[Prepared]:
        prepared = []
        for launch, function in self._kernels:
            grid = plan.grid_of(launch, arguments)
            if 0 in grid:
                continue
            if launch.get("persistent"):
                grid = plan.persistent_grid(launch, grid[0], self._resident(launch, function))
            if is_cooperative := launch.get("cooperative", False):
                self._check_resident(launch, function, math.prod(grid))
            part = limits.largest_part(launch, grid, self._is_amd)
            if not limits.can_split(launch, grid, part):
                return self.for_long_grids()._prepare(arguments)
            for origin, extents in limits.parts_of(grid, part):
                stored = list(map(self._store, plan.parameters_of(launch, arguments, origin)))
                pointers = (ctypes.c_void_p * len(stored))(*[address for _, address in stored])
                # The shape of the clusters is in the kernel's code.
                leading = (function, *extents, launch["threads"], 1, 1, launch["shared_bytes"])
                parameters = ctypes.addressof(pointers)
                trailing = (parameters,) if is_cooperative else (parameters, 0)
                launcher = self._launcher(launch)
                prepared.append(Prepared(launcher, leading, trailing, launch, stored, pointers))
        return prepared

    def launch(self, arguments: Sequence[Any]) -> list[Prepared]:
        """Gives the calls of the driver that it made."""
        driver = self._driver
        if not driver.is_current(self._device):
            with driver.on_device(self._device):
                return self.launch(arguments)
        # Encoding tensor maps costs more than the launch, and a model repeats its calls.
        key = tuple(arguments)
        if self._takes_floats:
            # 0.0 and -0.0 are equal, and a NaN is not equal to itself.
            key = tuple([struct.pack("d", x) if isinstance(x, float) else x for x in key])
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) > _MOST_PREPARED:
                self._prepared.clear()
            prepared = self._prepared[key] = self._prepare(arguments)
        stream = streams.current_stream(self._device)
        for each in prepared:
            driver.check(each.function(*each.leading, stream, *each.trailing))
        return prepared
