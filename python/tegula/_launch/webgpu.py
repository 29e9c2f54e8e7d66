"""Runs shaders on the WebGPU device. docs/architecture.md describes what a shader expects."""

import collections
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tegula._compiler.pipeline import Compiled
from tegula._drivers import webgpu_driver
from tegula._drivers.webgpu_driver import UNIT, Device
from tegula._errors import SourceLine
from tegula._ir.parameters import Parameter, Pointee
from tegula._launch import arrays, plan
from tegula._launch.bindings import Binding
from tegula._launch.device_arrays import to_device

_FIRST_TENSOR = 2
_CUT_SHORT = (
    "the driver ended the loops of '{}' early, so its results are wrong: Mesa's software driver "
    "lets a thread make 65,535 iterations in all; spread the work over more threads, or use a GPU"
)


def _check_limits(launch: dict[str, Any], bindings: int, device: Device) -> None:
    shared, threads = launch["shared_bytes"], launch["threads"]
    demands = (
        (shared, "bytes of shared memory", "compute-workgroup-storage-size", "smaller tiles"),
        (threads, "threads in a block", "compute-invocations-per-workgroup", "fewer threads"),
        (threads, "threads in a block", "compute-workgroup-size-x", "fewer threads"),
        (bindings, "buffers", "storage-buffers-per-shader-stage", "fewer tensors"),
    )
    for needed, unit, limit, remedy in demands:
        most = device.limits[f"max-{limit}"]
        if needed > most:
            raise ValueError(
                f"'{launch['name']}' needs {needed} {unit}, and {device.description} has {most} "
                f"(max-{limit}); use {remedy}"
            )


class _Kernel:
    def __init__(self, launch: dict[str, Any], module: Any, device: Device) -> None:
        self._launch, self._device = launch, device
        #: For each binding, the positions of its tensors.
        self.bindings = collections.defaultdict[int, list[int]](list)
        self.written = set[int]()
        for entry in launch["parameters"]:
            if "binding" in entry:
                position = plan.written_position(entry)
                self.bindings[_FIRST_TENSOR + entry["binding"]].append(position)
                self.written |= {position} if entry["written"] else set()
        _check_limits(launch, len(self.bindings) + 1, device)
        kinds = {0: "uniform", 1: "storage"} | {
            number: "storage" if self.written.intersection(positions) else "read-only-storage"
            for number, positions in self.bindings.items()
        }
        self._layout = device.native.create_bind_group_layout(
            entries=[
                {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for number, kind in kinds.items()
            ]
        )
        self._pipeline = device.native.create_compute_pipeline(
            layout=device.native.create_pipeline_layout(bind_group_layouts=[self._layout]),
            compute={"module": module, "entry_point": launch["name"]},
        )
        assertions = [
            SourceLine(x["file"], x["line"]).annotate(f"T.device_assert failed: {x['message']}")
            for x in launch.get("assertions", ())
        ]
        self._first_code = device.register([_CUT_SHORT.format(launch["name"]), *assertions])

    def encode(self, commands: Any, arguments: Sequence[Any], bound: dict[int, Binding]) -> None:
        """A grid that is too long for one dispatch takes several."""
        device, grid = self._device, plan.grid_of(self._launch, arguments)
        values = b"".join(
            x for x in plan.parameters_of(self._launch, arguments) if isinstance(x, bytes)
        )
        values += bytes(-len(values) % UNIT)
        buffers = {1: device.status} | {n: bound[x[0]].buffer for n, x in self.bindings.items()}
        most = device.limits["max-compute-workgroups-per-dimension"]
        commands.set_pipeline(self._pipeline)
        for origin in itertools.product(*(range(0, extent, most) for extent in grid)):
            header = struct.pack("<4I", *origin, self._first_code)
            buffers[0] = device.native.create_buffer_with_data(
                data=header + values, usage="UNIFORM"
            )
            entries = [{"binding": n, "resource": {"buffer": x}} for n, x in buffers.items()]
            commands.set_bind_group(
                0, device.native.create_bind_group(layout=self._layout, entries=entries)
            )
            commands.dispatch_workgroups(
                *(min(most, extent - start) for extent, start in zip(grid, origin, strict=True))
            )


class WebgpuProgram:
    def __init__(
        self, compiled: Compiled, chip: str, parameters: Sequence[Parameter], aliased: Sequence[int]
    ) -> None:
        self._device, self._parameters = webgpu_driver.device_for(chip), parameters
        with self._device.lock:
            module = self._device.native.create_shader_module(code=compiled.ptx)
            self._kernels = [_Kernel(each, module, self._device) for each in compiled.launches]
        self._written = set[int]().union(*(kernel.written for kernel in self._kernels))
        bindings = [each for kernel in self._kernels for each in kernel.bindings.values()]
        used = {position for each in bindings for position in each}
        pointers = {
            n: x.pointer_position for n, x in enumerate(parameters) if isinstance(x, Pointee)
        }
        # Tensors that may overlap need one buffer, even if different kernels use them.
        shared = {*aliased, *(n for each in bindings if len(each) > 1 for n in each)}
        shared |= {n for n, x in pointers.items() if list(pointers.values()).count(x) > 1}
        self._groups = [sorted(used & shared)] * bool(used & shared) + [[n] for n in used - shared]

    def launch(self, arguments: Sequence[Any]) -> None:
        device, bound, bindings = self._device, dict[int, Binding](), []
        with device.lock:
            for group in self._groups:
                names = " and ".join(f"'{self._parameters[n].name}'" for n in group)
                bindings.append(Binding(device, {n: arguments[n] for n in group}, names))
                bound |= dict.fromkeys(group, bindings[-1])
            placed = [
                x._replace(address=bound[n].offsets[n]) if n in bound else x
                for n, x in enumerate(arguments)
            ]
            encoder = device.native.create_command_encoder()
            commands = encoder.begin_compute_pass()
            for kernel in self._kernels:
                kernel.encode(commands, placed, bound)
            commands.end()
            device.queue.submit([encoder.finish()])
            if not bindings or any(binding.is_from_host for binding in bindings):
                device.synchronize()
            for binding in bindings:
                binding.write_back(self._written)


def on_device(kernel: Callable[..., Any], args: Sequence[Any], chip: str) -> Callable[[], object]:
    """A call on copies of the contiguous arrays, which waits for its end."""

    def moved(value: Any) -> Any:
        is_dense = value.flags.c_contiguous if arrays.is_numpy(value) else False
        is_dense |= arrays.is_torch(value) and value.is_contiguous()
        return to_device(value) if is_dense else value

    device, copies = webgpu_driver.device_for(chip), list(map(moved, args))

    def call() -> None:
        kernel(*copies)
        device.synchronize()

    return call
