"""The kernel that users hold: a compiled program and its launcher, behind the public methods."""

from __future__ import annotations

import copy
import copyreg
import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from tegula._compiler import options, targets
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.program import CompiledProgram
from tegula._compiler.python_passes import Pass
from tegula._compiler.remarks import Remark
from tegula._compiler.targets import Target
from tegula._errors import CompileError
from tegula._ir.parameters import Parameter
from tegula._ir.program import PrimFunc
from tegula._launch import dlpack, shortcuts
from tegula._launch.gpu import GpuProgram
from tegula._launch.launcher import Launcher
from tegula._profiling.supply import TensorSupplyType
from tegula._runtime import dynamo, signatures, tilelang_members
from tegula._support import files
from tegula._support.files import UserPath

if TYPE_CHECKING:
    from tegula._pictures.svg import Picture
    from tegula._profiling.profile import Profile
    from tegula.profiler import Profiler

copyreg.pickle(PrimFunc, signatures.reduce)


def _simulate(launcher: Launcher, args: Sequence[Any], **options: Any) -> Any:
    from tegula._simulator import launch

    return launch.simulate(launcher, args, launch.Options(**options))


class JITKernel(tilelang_members.OfKernel):
    """A function compiled for one target. Call it with its arguments, less the outputs."""

    #: For a tuned kernel: the winning values, and its milliseconds and those of the reference.
    config: dict[str, Any] | None = None
    latency: float | None = None
    ref_latency: float | None = None
    #: What the native launcher repeats, which is nothing before the first launch on a GPU.
    _table = shortcuts.Shortcuts().table
    _gives_kernels = False

    def __init__(
        self,
        func: PrimFunc | Any,
        out_idx: int | Sequence[int] | None = None,
        execution_backend: Any = None,
        target: Target = "auto",
        target_host: Any = None,
        verbose: bool = False,
        pass_configs: Mapping[str, Any] | None = None,
        *,
        compile_flags: Any = None,
        passes: Sequence[Pass] | None = None,
        entry: str | None = None,
    ) -> None:
        """It takes the options of `tegula.compile`."""
        tilelang_members.check_execution_backend(execution_backend)
        if not isinstance(func, PrimFunc):
            from tegula._compiler import mlir_input

            if not mlir_input.is_source(func):
                raise TypeError(
                    f"expected a function under @T.prim_func, or MLIR as text, a path or a module, "
                    f"not {func!r}"
                )
            func, target = mlir_input.load(func, target, entry)
        elif entry is not None:
            raise TypeError("entry picks a function of MLIR, and a T.prim_func has only one")
        pass_configs = options.with_compile_flags(pass_configs, compile_flags)
        program = CompiledProgram(func, targets.resolve(target), pass_configs, passes)
        self._adopt(Launcher(program, out_idx))

    def _adopt(self, launcher: Launcher) -> None:
        self._launcher, self._program = launcher, launcher.program
        self._ticket = dynamo.new_ticket(self)
        #: The chip, such as "sm_90a", or "cpu".
        self.target = launcher.program.target
        #: The declared parameters in order, and then the tensors that `T.empty` made.
        self.params: list[Parameter] = list(launcher.params)
        #: The positions in `params` of the tensors that a call returns.
        self.out_idx = list(launcher.out_idx)
        try:
            _ = self._program.compiled
        except CompileError:
            # It may need what only the simulated chip has. Any other use raises the error again.
            if (simulated := launcher.to_simulate(())) is None or simulated is launcher:
                raise
            _ = simulated.program.compiled

    def __reduce__(self) -> tuple[Any, ...]:
        tuning = {"config": self.config, "latency": self.latency, "ref_latency": self.ref_latency}
        return _kernel_of, (self._launcher,), tuning

    def __copy__(self) -> Self:
        """It shares the code, which never changes."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _ticket=dynamo.new_ticket(twin))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.config = copy.deepcopy(self.config, memo)
        return twin

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...

    else:
        __call__ = shortcuts.call_method

    def _call_in_full(self, args: tuple[Any, ...]) -> Any:
        if "torch._dynamo" not in sys.modules:
            return self._check_and_run(args)
        from tegula._launch import torch_calls

        return torch_calls.uncompiled(self._check_and_run, args)

    def _check_and_run(self, args: tuple[Any, ...]) -> Any:
        simulated = self._launcher.to_simulate(args)
        launcher = simulated or self._launcher
        try:
            if simulated:
                return _simulate(launcher, args)
            if self._program.request.is_simulated:
                return _simulate(launcher, args, progress=False, compares_blocks=False)
            if (result := launcher.intercepted(args, self)) is not NotImplemented:
                return result
            loaded, call = launcher.bind(args)
        except TypeError:
            # Looking for other frameworks' arrays only now costs the usual call nothing.
            if not dlpack.has_foreign(args):
                raise
        else:
            if isinstance(loaded, GpuProgram):
                launcher.shortcuts.record_call(args, call, loaded, loaded.launch(call.arguments))
                self._table = launcher.shortcuts.table
            else:
                loaded.launch(call.arguments)
            return launcher.results(call)
        names = [parameter.name for parameter in launcher.inputs]
        return dlpack.call_kernel(self, names, launcher.written_inputs, args)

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
        return _simulate(
            self._launcher, args, order=order, seed=seed, blocks=blocks, progress=progress
        )

    def explain_accesses(
        self, *args: Any, blocks: Iterable[int | Sequence[int]] | None = None
    ) -> str:
        """Simulates a call, and gives each line's bank conflicts and uncoalesced accesses."""
        from tegula._simulator.traffic import Traffic

        traffic = Traffic()
        _simulate(self._launcher, args, blocks=blocks, traffic=traffic)
        return "\n".join([self._program.title, *traffic.describe()])

    def profile(self, *args: Any) -> Profile:
        """Makes the call once, with clocks around the statements, and gives each line's cycles."""
        from tegula._profiling import statements

        return statements.profile(self._launcher, args)

    def explain(self) -> str:
        """What was chosen for each copy, gemm and loop, and why nothing faster was.

        It ends with each launch's registers, shared memory and occupancy. A notebook shows tables.
        """
        from tegula._compiler.explanation import explain

        return explain(self._program.title, self.target, self._program.compiled)

    @property
    def remarks(self) -> list[Remark]:
        """The decisions that `explain` words, with names and fields for programs to read."""
        return copy.deepcopy(self._program.compiled.remarks)

    def draw_layout(
        self, name: str, *args: Any, blocks: Iterable[int | Sequence[int]] | None = (0,)
    ) -> Picture:
        """A picture of the fragment or shared buffer of that name, with its bank conflicts.

        Those are counted by simulating `blocks` on `args`, or without them on zeros.
        """
        from tegula._pictures.kernel import draw_layout

        return draw_layout(self._launcher, name, args, blocks)

    def draw_timeline(self, iterations: int = 6) -> Picture:
        """A picture of the roles and stages of a block, in its first iterations."""
        from tegula._pictures.kernel import draw_timeline

        return draw_timeline(self._program, iterations)

    def get_profiler(
        self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto
    ) -> Profiler:
        """Checks and times the kernel, on inputs that it makes up."""
        from tegula.profiler import Profiler

        return Profiler(self._launcher, self, tensor_supply_type)

    @property
    def asm(self) -> Mapping[str, Any]:
        """The aligned variant as "tile", "llvm", and "ptx" and "cubin" or the CPU's "asm".

        AMD has "amdgcn" and "hsaco" instead. A kernel that the CPU simulates ends at "ptx".
        """
        return self._program.asm

    def _sass(self) -> str:
        return toolkit.disassemble(self._program.nvidia_stage("cubin", "SASS"))

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The target's assembly, which has no host code to leave out."""
        return self._program.assembly()

    def get_host_source(self) -> str:
        """The launch plan, as JSON. It is what a call follows, since no host code is generated."""
        return json.dumps(self._program.compiled.launches, indent=2)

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
        print(self._program.nvidia_stage("ptx", "PTX"))

    def export_ptx(self, path: UserPath) -> None:
        """Writes the PTX."""
        files.write(path, self._program.nvidia_stage("ptx", "PTX"))

    def show_sass(self) -> None:
        """Prints the GPU's machine code, as nvdisasm reads it."""
        print(self._sass())

    def export_sass(self, path: UserPath) -> None:
        """Writes the GPU's machine code, as nvdisasm reads it."""
        files.write(path, self._sass())

    def export_library(self, path: UserPath) -> None:
        """Writes the binary that a call loads: a cubin, a code object, or the CPU's object file."""
        files.write(path, self._program.binary())

    def save(self, path: UserPath, targets: Iterable[Target] | Target = None) -> None:
        """Writes one file for `tegula.load`, with code for each target; by default, its own."""
        from tegula._runtime import archive

        archive.save(self._launcher, path, targets)

    def __repr__(self) -> str:
        return f"<kernel '{self._program.name}' for {self.target}>"


def _kernel_of(launcher: Launcher) -> JITKernel:
    kernel = object.__new__(JITKernel)
    kernel._adopt(launcher)
    return kernel


def load(path: UserPath, target: Target = "auto") -> JITKernel:
    """The kernel that `kernel.save` wrote. The file holds machine code, so it must be trusted."""
    from tegula._runtime import archive

    return _kernel_of(archive.load(path, target))
