"""Turns the calls of a compiled program into launches."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tegula._compiler import targets
from tegula._compiler.pipeline import Request
from tegula._compiler.program import CompiledProgram
from tegula._compiler.simulating import simulated_chip
from tegula._drivers import streams
from tegula._ir.parameters import Parameter
from tegula._ir.program import PrimFunc
from tegula._launch import arrays, devices, plan
from tegula._launch.accesses import Accesses, accesses_of
from tegula._launch.arguments import Binder, Call
from tegula._launch.arrays import HOST
from tegula._launch.cpu import CpuProgram
from tegula._launch.cuda import CudaProgram
from tegula._launch.gpu import GpuProgram
from tegula._launch.hip import HipProgram
from tegula._launch.kernel_shortcuts import KernelShortcuts
from tegula._launch.webgpu import WebgpuProgram, on_device

Loaded = CpuProgram | GpuProgram | WebgpuProgram


def output_positions(func: PrimFunc, out_idx: int | Sequence[int] | None) -> tuple[int, ...]:
    indices = [] if out_idx is None else [out_idx] if isinstance(out_idx, int) else list(out_idx)
    count = len(func._declared)
    for index in indices:
        if not isinstance(index, int) or not -count <= index < count:
            raise ValueError(
                f"out_idx {index!r} is not one of the {count} parameters of '{func.name}'"
            )
        parameter = func._parameters[func._declared[index]]
        if parameter.shape is None or parameter.strides is not None:
            raise ValueError(f"out_idx names '{parameter.name}', which is not a contiguous tensor")
    positions = tuple(func._declared[index] for index in indices)
    if len(set(positions)) != len(positions):
        raise ValueError(f"out_idx {out_idx} names a parameter twice")
    return positions + func._returned


class Launcher:
    """Checks a call's arguments, makes its outputs, and loads the variant that suits them."""

    def __init__(self, program: CompiledProgram, out_idx: int | Sequence[int] | None) -> None:
        func, chip = program.func, program.target
        outputs = output_positions(func, out_idx)
        inputs = [position for position in func._declared if position not in outputs]
        listed = func._declared + func._returned
        self.program = program
        #: The declared parameters in order, and then the tensors that the function returns.
        self.params = [func._parameters[position] for position in listed]
        #: The positions in `params` of a call's results, and of those that `out_idx` named.
        self.out_idx = [listed.index(position) for position in outputs]
        self.declared_out_idx = [n for n in self.out_idx if n < len(func._declared)]
        #: What a call takes, and what it gives.
        self.inputs: list[Parameter] = [func._parameters[position] for position in inputs]
        self.outputs: list[Parameter] = [func._parameters[position] for position in outputs]
        #: The variants that are in a device's memory.
        self.loaded: dict[Hashable, Loaded] = {}
        self._on_gpu, self._is_spirv = targets.takes_gpu_tensors(chip), targets.is_spirv(chip)
        self._binder = Binder(
            func._parameters,
            inputs,
            outputs,
            targets.span_limit(chip),
            lambda: plan.has_tensor_maps(program.compiled.launches),
            self._is_spirv,
        )
        self._driver = devices.driver_for(chip)
        self._for_simulation: dict[str, Launcher] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Launcher, (self.program, self.declared_out_idx)

    @functools.cached_property
    def accesses(self) -> Accesses:
        binder, launches = self._binder, self.program.compiled.launches
        return accesses_of(launches, binder.parameters, binder.inputs, binder.outputs)

    @property
    def written_inputs(self) -> list[str]:
        """Their names. A write through an address that the kernel loads goes unseen."""
        return [self.inputs[number].name for number in self.accesses.written_inputs]

    @functools.cached_property
    def shortcuts(self) -> KernelShortcuts:
        program = self.program
        launches, is_tuple = program.compiled.launches, bool(program.func._returned)
        return KernelShortcuts(program.name, self._binder, launches, self.accesses, is_tuple)

    def to_simulate(self, args: Iterable[Any]) -> Launcher | None:
        """The one that takes this call under `tegula.simulating`."""
        if (chip := simulated_chip()) is None or any(map(arrays.is_on_gpu, args)):
            return None
        if chip == self.program.target:
            return self
        if chip not in self._for_simulation:
            program = self.program.for_target(chip)
            self._for_simulation[chip] = Launcher(program, self.declared_out_idx)
        return self._for_simulation[chip]

    def intercepted(self, args: Sequence[Any], call: Callable[..., Any]) -> Any:
        """NotImplemented, unless torch needs `call(*args)` to be made in a special way."""
        if "torch" not in sys.modules:
            return NotImplemented
        from tegula._launch import torch_calls

        return torch_calls.intercept(self.program.name, self.accesses, args, call)

    def check_call(self, args: Sequence[Any], on_gpu: bool) -> Call:
        """It also raises the versions of the tensors that are about to be written."""
        accesses, device = self.accesses, streams.current_device if on_gpu else lambda: HOST
        call = self._binder.bind(args, on_gpu, device, accesses)
        for position in accesses.written:
            array = call.pointees.get(position, call.arguments[position])
            if isinstance(array, arrays.Array) and not array.is_writable:
                name = self._binder.parameters[position].name
                raise ValueError(f"the kernel writes to '{name}', but that array is read-only")
        if tensors := [args[n] for n in accesses.written_inputs if arrays.is_torch(args[n])]:
            sys.modules["torch"].autograd.graph.increment_version(tensors)
        return call

    def bind(self, args: Sequence[Any]) -> tuple[Loaded, Call]:
        """All of a call but the launch."""
        if self._on_gpu:
            self._driver.api()
        call = self.check_call(args, self._on_gpu)
        key = (self.program.target != "cpu" and call.aligned, call.aliased, call.device)
        if (loaded := self.loaded.get(key)) is None:
            request = self.program.request_for(call.aligned, call.aliased)
            loaded = self.loaded[key] = self._load(request, call.device)
        return loaded, loaded.with_workspaces(call) if isinstance(loaded, GpuProgram) else call

    def to_time(self, kernel: Callable[..., Any], args: Sequence[Any]) -> Callable[[], object]:
        """The call, without any copies between the host and the device."""
        if self._is_spirv:
            return on_device(kernel, args, self.program.target)
        return lambda: kernel(*args)

    def results(self, call: Call) -> Any:
        if len(call.outputs) <= 1:
            return call.outputs[0] if call.outputs else None
        return tuple(call.outputs) if self.program.func._returned else call.outputs

    def _load(self, request: Request, device: int) -> Loaded:
        compiled, chip = self.program.variant(request), self.program.target
        if self._is_spirv:
            return WebgpuProgram(compiled, chip, self._binder.parameters, request.aliased)
        if not self._on_gpu:
            return CpuProgram(compiled)
        loaded = (HipProgram if targets.is_amd(chip) else CudaProgram)(compiled, chip, device)
        loaded.for_long_grids = functools.partial(self._for_long_grids, request, device)
        return loaded

    def _for_long_grids(self, request: Request, device: int) -> Any:
        return self.variant_on(request.with_switch("split_grid"), device)

    def variant_on(self, request: Request, device: int) -> Loaded:
        """Loaded at its first use."""
        key = request, device
        if key not in self.loaded:
            self.loaded[key] = self._load(*key)
        return self.loaded[key]

    def unload(self) -> None:
        """Frees the GPU's copies of the code. No launch may be running, or be in a graph."""
        self.shortcuts.clear()
        while self.loaded:
            if isinstance(loaded := self.loaded.popitem()[1], GpuProgram):
                loaded.unload()
