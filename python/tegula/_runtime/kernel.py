"""A compiled kernel."""

from __future__ import annotations

import copy
import copyreg
import dataclasses
import functools
import json
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from tegula._compiler import options, pipeline, python_passes, targets
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.pipeline import Compiled, Request
from tegula._compiler.python_passes import Pass
from tegula._compiler.remarks import Remark
from tegula._compiler.simulating import simulated_chip
from tegula._compiler.targets import Target
from tegula._drivers import streams
from tegula._errors import CompileError
from tegula._ir.parameters import Parameter
from tegula._ir.program import PrimFunc
from tegula._launch import arrays, devices, dlpack, shortcuts
from tegula._launch.accesses import Accesses, accesses_of
from tegula._launch.arguments import Binder, Call
from tegula._launch.arrays import HOST
from tegula._launch.cpu import CpuProgram
from tegula._launch.cuda import CudaProgram
from tegula._launch.gpu import GpuProgram
from tegula._launch.hip import HipProgram
from tegula._launch.kernel_shortcuts import KernelShortcuts
from tegula._launch.sizes import span
from tegula._profiling.supply import TensorSupplyType
from tegula._runtime import signatures
from tegula._support import files
from tegula._support.files import UserPath

if TYPE_CHECKING:
    from tegula._pictures.svg import Picture
    from tegula.profiler import Profiler

copyreg.pickle(PrimFunc, signatures.reduce)

#: On the CPU, a function that names threads is lowered for the chip with the most shared memory,
#: in its simplest form, and at the CPU's precision.
_SIMULATED_CHIP, _SIMULATED_BLACKWELL = "sm_90a", "sm_100a"
_SIMULATED_SWITCHES = ("disable_tma", "disable_wgmma", "disable_warp_specialization", "ieee_gemm")
_WHY_SIMULATED = "names threads, so the CPU simulates its program for a GPU"


class _Stages(Mapping[str, Any]):
    """Each stage is made when it is first asked for."""

    def __init__(self, makers: Mapping[str, Callable[[], Any]]) -> None:
        self._makers = {stage: functools.cache(make) for stage, make in makers.items()}

    def __getitem__(self, stage: str) -> Any:
        if stage not in self._makers:
            raise KeyError(f"this target has no stage {stage!r}; it has {', '.join(self._makers)}")
        return self._makers[stage]()

    def __contains__(self, stage: object) -> bool:
        return stage in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def _output_positions(func: PrimFunc, out_idx: int | Sequence[int] | None) -> tuple[int, ...]:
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


def _may_be_aligned(parameter: Parameter, target: str) -> bool:
    if parameter.shape is None:
        return False
    limit, geometry = targets.span_limit(target), parameter.shape + (parameter.strides or ())
    is_static = all(isinstance(size, int) for size in geometry)
    return limit is None or not is_static or span(parameter, {}) < limit


def _request_of(func: PrimFunc, target: str, pass_configs: Mapping[str, Any] | None) -> Request:
    """For the variant that is compiled first."""
    switches, level = options.switches(pass_configs), options.register_usage_level(pass_configs)
    tensors = tuple(n for n, each in enumerate(func._parameters) if _may_be_aligned(each, target))
    if target != "cpu":
        return Request(func.name, func._ir, target, switches, tensors, register_usage_level=level)
    if not func._uses_threads:
        return Request(func.name, func._ir, target, switches, ())
    switches = tuple(sorted({*switches, *_SIMULATED_SWITCHES} - {"fast_math"}))
    chip = _SIMULATED_BLACKWELL if func._needs_blackwell else _SIMULATED_CHIP
    return Request(func.name, func._ir, chip, switches, tensors, is_simulated=True)


class JITKernel:
    """A function compiled for one target. Call it with its arguments, less the outputs."""

    #: For a tuned kernel: the winning values, and its milliseconds and those of the reference.
    config: dict[str, Any] | None = None
    latency: float | None = None
    ref_latency: float | None = None
    #: What the native launcher repeats, which is nothing before the first launch on a GPU.
    _table = shortcuts.Shortcuts().table

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None = None,
        *,
        target: Target = "auto",
        pass_configs: Mapping[str, Any] | None = None,
        passes: Sequence[Pass] | None = None,
    ) -> None:
        if not isinstance(func, PrimFunc):
            raise TypeError(f"expected a function under @T.prim_func, not {func!r}")
        outputs = _output_positions(func, out_idx)
        inputs = [position for position in func._declared if position not in outputs]
        #: The chip, such as "sm_90a", or "cpu".
        self.target = targets.resolve(target)
        listed = func._declared + func._returned
        #: The declared parameters in order, and then the tensors that `T.empty` made.
        self.params: list[Parameter] = [func._parameters[position] for position in listed]
        #: The positions in `params` of the tensors that a call returns.
        self.out_idx = [listed.index(position) for position in outputs]
        self._func = func
        self._names = [parameter.name for parameter in func._parameters]
        self._on_gpu = self.target != "cpu"
        self._binder = Binder(func._parameters, inputs, outputs, targets.span_limit(self.target))
        self._driver = devices.driver_for(self.target)
        request = _request_of(func, self.target, pass_configs)
        self._request = dataclasses.replace(request, passes=python_passes.checked(passes))
        self._pass_configs = dict(pass_configs or {})
        self._programs: dict[Hashable, CpuProgram | GpuProgram] = {}
        self._first_variant: Compiled | None = None
        self._for_simulation: dict[str, JITKernel] = {}
        try:
            _ = self._compiled
        except CompileError:
            # It may need what only the simulated chip has. Any other use raises the error again.
            if self._kernel_to_simulate(()) in (None, self):
                raise

    @property
    def _compiled(self) -> Compiled:
        """The variant for aligned tensors that do not overlap."""
        # Before Python 3.12, `cached_property` would let only one kernel compile at a time.
        try:
            self._first_variant = self._first_variant or self._variant(self._request)
        except CompileError as error:
            if self._request.is_simulated:
                error.args = (f"{error}\n'{self._func.name}' {_WHY_SIMULATED}",)
            raise
        return self._first_variant

    @functools.cached_property
    def _accesses(self) -> Accesses:
        binder = self._binder
        return accesses_of(
            self._compiled.launches, binder.parameters, binder.inputs, binder.outputs
        )

    @functools.cached_property
    def _shortcuts(self) -> KernelShortcuts:
        launches, is_tuple = self._compiled.launches, bool(self._func._returned)
        made = KernelShortcuts(self._func.name, self._binder, launches, self._accesses, is_tuple)
        self._table = made.table
        return made

    def _kernel_to_simulate(self, args: Iterable[Any]) -> JITKernel | None:
        """What takes this call under `tegula.simulating`."""
        if (chip := simulated_chip()) is None or any(map(arrays.is_on_gpu, args)):
            return None
        if chip == self.target:
            return self
        if chip not in self._for_simulation:
            self._for_simulation[chip] = self._for_target(chip)
        return self._for_simulation[chip]

    def _variant(self, request: Request) -> Compiled:
        return pipeline.compile_request(request)

    @property
    def _declared_out_idx(self) -> list[int]:
        """`out_idx` as `tegula.compile` takes it, without the tensors that `T.empty` made."""
        return [position for position in self.out_idx if position < len(self._func._declared)]

    def _for_target(self, chip: str) -> JITKernel:
        return self._maker(chip)()

    def _maker(self, chip: str) -> Callable[[], JITKernel]:
        """Makes this kernel for that chip, in this process or in one that unpickles it."""
        settings: dict[str, Any] = {
            "pass_configs": self._pass_configs,
            "passes": self._request.passes,
        }
        return functools.partial(
            JITKernel, self._func, self._declared_out_idx, target=chip, **settings
        )

    def __reduce__(self) -> tuple[Any, ...]:
        tuning = {"config": self.config, "latency": self.latency, "ref_latency": self.ref_latency}
        return self._maker(self.target), (), tuning

    def __copy__(self) -> Self:
        """It shares the code, which never changes."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.config = copy.deepcopy(self.config, memo)
        return twin

    def _request_for(self, call: Call) -> Request:
        """The variant that relies on just the alignment and the separation that the call has."""
        aligned = self._request.aligned and call.aligned
        return dataclasses.replace(self._request, aligned=aligned, aliased=call.aliased)

    def _load(self, request: Request, device: int) -> CpuProgram | GpuProgram:
        compiled = self._compiled if request == self._request else self._variant(request)
        if not self._on_gpu:
            return CpuProgram(compiled)
        program = (HipProgram if targets.is_amd(self.target) else CudaProgram)(
            compiled, self.target, device
        )
        program.for_long_grids = functools.partial(self._for_long_grids, request, device)
        return program

    def _for_long_grids(self, request: Request, device: int) -> Any:
        key = request.with_switch("split_grid"), device
        if key not in self._programs:
            self._programs[key] = self._load(*key)
        return self._programs[key]

    def _unload(self) -> None:
        """Frees the GPU's copies of the code. No launch may be running, or be in a graph."""
        self._shortcuts.clear()
        while self._programs:
            if isinstance(program := self._programs.popitem()[1], GpuProgram):
                program.unload()

    def _check_call(self, args: Sequence[Any], on_gpu: bool) -> Call:
        """It also raises the versions of the tensors that are about to be written."""
        accesses, device = self._accesses, streams.current_device if on_gpu else lambda: HOST
        call = self._binder.bind(args, on_gpu, device, accesses)
        for position in accesses.written:
            array = call.pointees.get(position, call.arguments[position])
            if isinstance(array, arrays.Array) and not array.is_writable:
                raise ValueError(
                    f"the kernel writes to '{self._names[position]}', but that array is read-only"
                )
        if tensors := [args[n] for n in accesses.written_inputs if arrays.is_torch(args[n])]:
            sys.modules["torch"].autograd.graph.increment_version(tensors)
        return call

    def _results(self, call: Call) -> Any:
        if len(call.outputs) <= 1:
            return call.outputs[0] if call.outputs else None
        return tuple(call.outputs) if self._func._returned else call.outputs

    def _bind(self, args: Sequence[Any]) -> tuple[CpuProgram | GpuProgram, Call]:
        """All of a call but the launch."""
        if self._on_gpu:
            self._driver.api()
        call = self._check_call(args, self._on_gpu)
        key = (self._on_gpu and call.aligned, call.aliased, call.device)
        if (program := self._programs.get(key)) is None:
            program = self._programs[key] = self._load(self._request_for(call), call.device)
        return program, call

    def _intercepted(self, args: Sequence[Any], call: Callable[..., Any]) -> Any:
        if "torch" not in sys.modules:
            return NotImplemented
        from tegula._runtime import torch_calls

        return torch_calls.intercept(self, args, call)

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...

    else:
        __call__ = shortcuts.call_method

    def _call_in_full(self, args: tuple[Any, ...]) -> Any:
        if "torch._dynamo" not in sys.modules:
            return self._check_and_run(args)
        from tegula._runtime import torch_calls

        return torch_calls.uncompiled(self._check_and_run, args)

    def _check_and_run(self, args: tuple[Any, ...]) -> Any:
        try:
            if simulated := self._kernel_to_simulate(args):
                return simulated._simulate(args)
            if self._request.is_simulated:
                return self._simulate(args, progress=False, compares_blocks=False)
            if (result := self._intercepted(args, self)) is not NotImplemented:
                return result
            program, call = self._bind(args)
        except TypeError:
            # Looking for other frameworks' arrays only now costs the usual call nothing.
            if not dlpack.has_foreign(args):
                raise
        else:
            if isinstance(program, GpuProgram):
                self._shortcuts.record_call(args, call, program, program.launch(call.arguments))
            else:
                program.launch(call.arguments)
            return self._results(call)
        return dlpack.call_kernel(self, args)

    def simulate(
        self,
        *args: Any,
        order: Literal["earliest", "latest", "random"] = "latest",
        seed: int = 0,
        blocks: Iterable[int | Sequence[int]] | None = None,
        progress: bool | Callable[[int, int], object] = True,
    ) -> Any:
        """The same call with CPU tensors, run as the GPU's program and checked as it runs.

        Asynchronous work completes in the given `order`, which `seed` fixes if it is random.
        `blocks` lists the block indices to run. A long run reports to stderr unless `progress` is
        false, or is a function to call with the blocks done and their total.
        Raises `SimulationError` for a race, a deadlock or a misuse of the hardware.
        """
        return self._simulate(args, order=order, seed=seed, blocks=blocks, progress=progress)

    def explain_accesses(
        self, *args: Any, blocks: Iterable[int | Sequence[int]] | None = None
    ) -> str:
        """Simulates a call, and gives each line's bank conflicts and uncoalesced accesses."""
        from tegula._simulator.traffic import Traffic

        traffic = Traffic()
        self._simulate(args, blocks=blocks, traffic=traffic)
        return "\n".join([self._title, *traffic.describe()])

    def _simulate(self, args: Sequence[Any], **settings: Any) -> Any:
        from tegula._simulator import launch

        if self._request.chip == "cpu":
            raise ValueError("only a GPU kernel can be simulated; compile with target='sm_90a'")
        result = self._intercepted(args, lambda *given: self._simulate(given, **settings))
        if result is not NotImplemented:
            return result
        call = self._check_call(args, on_gpu=False)
        request = self._request_for(call)
        if settings.get("blocks") is not None:
            # The indices are those of the program as it was written.
            request = request.with_switch("disable_persistence")
        executable = launch.load(request)
        if not executable.takes_grids_of(call):
            executable = launch.load(request.with_switch("split_grid"))
        executable.run(call, self._names, launch.Options(**settings))
        return self._results(call)

    @property
    def _title(self) -> str:
        title = f"{self._func.name} for {self.target}"
        return f"{title} (it {_WHY_SIMULATED})" if self._request.is_simulated else title

    def explain(self) -> str:
        """What was chosen for each copy, gemm and loop, and why nothing faster was.

        It ends with each launch's registers, shared memory and occupancy. A notebook shows tables.
        """
        from tegula._compiler.explanation import explain

        return explain(self._title, self.target, self._compiled)

    @property
    def remarks(self) -> list[Remark]:
        """The decisions that `explain` words, with names and fields for programs to read."""
        return copy.deepcopy(self._compiled.remarks)

    def draw_layout(
        self, name: str, *args: Any, blocks: Iterable[int | Sequence[int]] | None = (0,)
    ) -> Picture:
        """A picture of the fragment or shared buffer of that name, with its bank conflicts.

        Those are counted by simulating `blocks` on `args`, or without them on zeros.
        """
        from tegula._pictures.kernel import draw_layout

        return draw_layout(self, name, args, blocks)

    def draw_timeline(self, iterations: int = 6) -> Picture:
        """A picture of the roles and stages of a block, in its first iterations."""
        from tegula._pictures.kernel import draw_timeline

        return draw_timeline(self, iterations)

    def _request_to_draw(self) -> Request:
        return self._request

    def get_profiler(
        self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto
    ) -> Profiler:
        """Checks and times the kernel, on inputs that it makes up."""
        from tegula.profiler import Profiler

        return Profiler(self, tensor_supply_type)

    @functools.cached_property
    def asm(self) -> Mapping[str, Any]:
        """The aligned variant as "tile", "llvm", and "ptx" and "cubin" or the CPU's "asm".

        AMD has "amdgcn" and "hsaco" instead. A kernel that the CPU simulates ends at "ptx".
        """
        request, compiled = self._request, self._compiled

        @functools.cache
        def generated() -> tuple[str, bytes]:
            return pipeline.generate(pipeline.lower(request)[0], as_object=False)

        makers: dict[str, Callable[[], Any]] = {
            "tile": lambda: request.module().operation.get_asm(enable_debug_info=True),
            "llvm": lambda: compiled.llvm or generated()[0],
        }
        if targets.is_amd(self.target):
            makers |= {"amdgcn": lambda: generated()[1].decode(), "hsaco": lambda: compiled.binary}
        elif self._on_gpu:
            makers |= {"ptx": lambda: compiled.ptx, "cubin": lambda: compiled.binary}
        else:
            makers["ptx" if request.is_simulated else "asm"] = lambda: generated()[1].decode()
        return _Stages(makers)

    def _gpu_stage(self, stage: str, purpose: str) -> Any:
        if stage not in self.asm:
            target = self.target if self._on_gpu else "the CPU"
            raise ValueError(
                f"'{self._func.name}' is compiled for {target}, so it has no {purpose}; "
                "compile it with target='cuda'"
            )
        return self.asm[stage]

    def _sass(self) -> str:
        return toolkit.disassemble(self._gpu_stage("cubin", "SASS"))

    def get_kernel_source(self) -> str:
        """The target's assembly."""
        return next(self.asm[stage] for stage in ("ptx", "amdgcn", "asm") if stage in self.asm)

    def get_host_source(self) -> str:
        """The launch plan, as JSON. It is what a call follows, since no host code is generated."""
        return json.dumps(self._compiled.launches, indent=2)

    def show_source(self, which: Literal["kernel", "host", "both"] = "kernel") -> None:
        """Prints the kernel's source, the host's, or both."""
        if which not in ("kernel", "host", "both"):
            raise ValueError(f"which is 'kernel', 'host' or 'both', not {which!r}")
        if which != "host":
            print(self.get_kernel_source())
        if which != "kernel":
            print(self.get_host_source())

    def export_sources(
        self, kernel_path: UserPath | None = None, host_path: UserPath | None = None
    ) -> None:
        """Writes the kernel's source, the host's, or both."""
        if kernel_path is None and host_path is None:
            raise TypeError("export_sources needs kernel_path, host_path or both")
        if kernel_path is not None:
            files.write(kernel_path, self.get_kernel_source())
        if host_path is not None:
            files.write(host_path, self.get_host_source())

    def show_ptx(self) -> None:
        """Prints the PTX."""
        print(self._gpu_stage("ptx", "PTX"))

    def export_ptx(self, path: UserPath) -> None:
        """Writes the PTX."""
        files.write(path, self._gpu_stage("ptx", "PTX"))

    def show_sass(self) -> None:
        """Prints the GPU's machine code, as nvdisasm reads it."""
        print(self._sass())

    def export_sass(self, path: UserPath) -> None:
        """Writes the GPU's machine code, as nvdisasm reads it."""
        files.write(path, self._sass())

    def export_library(self, path: UserPath) -> None:
        """Writes the binary that a call loads: a cubin, a code object, or the CPU's object file."""
        if self._request.is_simulated:
            raise ValueError(
                f"'{self._func.name}' {_WHY_SIMULATED}, and has no binary; compile it with "
                "target='cuda'"
            )
        files.write(path, self._compiled.binary)

    def save(self, path: UserPath, targets: Iterable[Target] | Target = None) -> None:
        """Writes one file for `tegula.load`, with code for each target; by default, its own."""
        from tegula._runtime import archive

        archive.save(self, path, targets)

    def __repr__(self) -> str:
        return f"<kernel '{self._func.name}' for {self.target}>"
