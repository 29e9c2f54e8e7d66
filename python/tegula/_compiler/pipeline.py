"""Runs the compiler on a traced program, through the cache."""

import dataclasses
import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tegula._compiler import backends, cache, lowered_ir, python_passes
from tegula._compiler.backends.interface import stamp
from tegula._compiler.chips import CHIPS
from tegula._compiler.python_passes import Pass
from tegula._compiler.remarks import Remark, remarks_from
from tegula._errors import CompileError
from tegula._ir.core import (
    LIBRARY,
    describe_errors,
    native,
    new_context,
)
from tegula._ir.program import Origin
from tegula._mlir import ir
from tegula._version import __version__

#: Remarks, each with its location.
_Recorded = list[tuple[ir.Location, str]]


@dataclasses.dataclass(frozen=True)
class Request:
    """Everything about a kernel that its code depends on."""

    name: str
    traced: str
    chip: str
    switches: tuple[str, ...]
    #: The positions of the tensors that keep the promise of `tile.aligned`.
    aligned: tuple[int, ...]
    register_usage_level: int | None = None
    #: The simulator runs the lowered module, and so needs no machine code.
    is_simulated: bool = False
    passes: tuple[Pass, ...] = ()
    #: The positions of the tensors that may overlap each other, and so are `tile.aliased`.
    aliased: tuple[int, ...] = ()
    #: For NVRTC, while `traced` has calls of C++ that are not compiled yet.
    cpp_flags: tuple[str, ...] | None = None
    #: For IR that the tracer did not write.
    origin: Origin | None = None
    forbids_overlap: bool = False

    def with_switch(self, switch: str) -> "Request":
        return dataclasses.replace(self, switches=tuple(sorted({*self.switches, switch})))

    @property
    def passes_done(self) -> int:
        return self.origin.passes_done if self.origin else 0

    def module(self) -> ir.Module:
        """The IR that the pipeline starts from, with the attributes that tell it the rest."""
        return _prepare(self)[0]


@dataclasses.dataclass(frozen=True)
class Compiled:
    launches: list[dict[str, Any]]
    remarks: list[Remark]
    llvm: str
    #: Or WGSL, or Metal Shading Language.
    ptx: str
    assembler_log: str
    #: A cubin, AMD's code object, SPIR-V, an object file for the CPU, or nothing for the simulator.
    binary: bytes


def _unit_dictionary(names: Iterable[str]) -> ir.DictAttr:
    return ir.DictAttr.get(dict.fromkeys(names, ir.UnitAttr.get()))


def _mark_arguments(function: Any, name: str, positions: tuple[int, ...]) -> None:
    marked = []
    for position, attributes in enumerate(function.arg_attrs):
        entries = {entry.name: entry.attr for entry in attributes}
        if position in positions:
            entries[name] = ir.UnitAttr.get()
        elif name == "tile.aligned":
            entries.pop(name, None)
        marked.append(ir.DictAttr.get(entries))
    function.arg_attrs = marked


def _lower_upstream_ops(module: ir.Module, note: str = "") -> _Recorded:
    succeeded, diagnostics, recorded = native.convert_linalg(module.operation)
    if not succeeded:
        raise CompileError(describe_errors(diagnostics) + note)
    return recorded


def _prepare(request: Request) -> tuple[ir.Module, _Recorded]:
    if obstacle := lowered_ir.obstacle_to(request):
        raise CompileError(obstacle)
    with new_context():
        module = ir.Module.parse(request.traced)
        attributes = module.operation.attributes
        attributes["tile.target"] = ir.StringAttr.get(request.chip)
        if request.switches:
            attributes["tile.options"] = _unit_dictionary(request.switches)
        if request.passes_done:
            return module, []
        recorded = _lower_upstream_ops(module) if request.origin else []
        for name, positions in ("tile.aligned", request.aligned), ("tile.aliased", request.aliased):
            if positions or request.origin:
                _mark_arguments(module.body.operations[0], name, positions)
    return module, recorded


def refuse_cpp(request: Request, who: str) -> None:
    if request.cpp_flags is not None:
        from tegula._compiler.backends.cuda import cpp

        raise cpp.refusal(
            cpp.calls_in(request.module())[0],
            f"{who} cannot run CUDA C++, which needs an NVIDIA GPU; to run this anywhere, write "
            "the function as a @T.macro",
        )


def _with_cpp_compiled(request: Request) -> Request:
    """Its PTX is then in the IR, and so in the cache's key, whichever files the C++ includes."""
    if request.cpp_flags is None:
        return request
    from tegula._compiler.backends.cuda import cpp

    if request.is_simulated or CHIPS[request.chip].vendor != "nvidia":
        refuse_cpp(request, "the CPU" if request.is_simulated else request.chip)
    module = request.module()
    fast_math = ("--use_fast_math",) * ("fast_math" in request.switches)
    cpp.inline_calls(module, request.chip, request.cpp_flags + fast_math)
    return dataclasses.replace(request, traced=_text_of(module), cpp_flags=None)


def _run_passes(
    module: ir.Module, dump_directory: str, span: tuple[int, int], done: Sequence[Pass]
) -> _Recorded:
    verify_each = bool(os.environ.get("TEGULA_VERIFY"))
    succeeded, diagnostics, recorded = native.run_pipeline(
        module.operation, verify_each, dump_directory, *span
    )
    if not succeeded:
        names = ", ".join(f"'{python_passes.name_of(step)}'" for step in done)
        note = f"\nthese passes in Python had run: {names}" if done else ""
        raise CompileError(describe_errors(diagnostics) + note)
    return recorded


def lower(
    request: Request, dump_directory: str = "", *, keeps_tiles: bool = False
) -> tuple[ir.Module, list[Remark]]:
    """The module as it goes to LLVM, or as scheduled for a GPU, and the remarks on the way."""
    module, recorded = _prepare(_with_cpp_compiled(request))
    flags = native.pipeline_passes(request.chip)
    stop = flags.index("tile-lower-channels") if keeps_tiles else len(flags)
    places = {step: python_passes.position_of(step, request.chip) for step in request.passes}
    # Between two of the pipeline's passes, those after the first precede those before the second.
    steps = sorted(places, key=lambda step: (places[step], step.before is not None))
    steps = [step for step in steps if places[step] <= stop]
    first = request.passes_done
    if first > min([stop, *places.values()]):
        wanted = "this picture needs" if first > stop else "a pass of yours is placed at"
        raise ValueError(f"the IR is past {flags[first - 1]}, and {wanted} an earlier stage")
    for count, step in enumerate(steps):
        recorded += _run_passes(module, dump_directory, (first, places[step]), steps[:count])
        first = places[step]
        python_passes.run(step, module)
        if first <= flags.index("tile-verify-normalized"):
            note = f"\nthe pass '{python_passes.name_of(step)}' had run"
            recorded += _lower_upstream_ops(module, note)
        if dump_directory:
            name = re.sub(r"\W", "", python_passes.name_of(step))
            Path(dump_directory, f"{first:02}_{count}-{name}.mlir").write_text(_text_of(module))
    recorded += _run_passes(module, dump_directory, (first, stop), steps)
    return module, remarks_from(recorded)


def _text_of(module: ir.Module) -> str:
    return module.operation.get_asm(enable_debug_info=True)


def generate(module: ir.Module, *, as_object: bool) -> tuple[str, bytes]:
    """Optimised LLVM IR, and assembly or an object file."""
    result, diagnostics = native.generate_code(module.operation, as_object, backends.find_library)
    if result is None:
        raise CompileError(describe_errors(diagnostics))
    return result


def launches_of(module: ir.Module) -> list[dict[str, Any]]:
    return json.loads(module.operation.attributes["tile.launch_plan"].value)


def _build_once(
    request: Request, dump_directory: str, lowered: tuple[ir.Module, list[Remark]] | None = None
) -> Compiled:
    module, remarks = lowered or lower(request, dump_directory)
    if request.is_simulated:
        return Compiled(launches_of(module), remarks, "", "", "", b"")
    backend = backends.backend_for(request.chip)
    llvm, code = generate(module, as_object=backend.TAKES_OBJECT)
    if dump_directory and llvm:
        Path(dump_directory, "kernel.ll").write_text(llvm)
    made = backend.finish(code, request.chip, request.register_usage_level, dump_directory)
    launches = launches_of(module)
    return Compiled(launches, remarks, llvm, made.assembly, made.assembler_log, made.binary)


def _harm_in(compiled: Compiled) -> tuple[bool, int]:
    """Whether ptxas has serialized the gemms, and how much it has spilled beyond a few words."""
    from tegula._compiler.backends.cuda import toolkit

    spilled = sum(x.spilled_bytes for x in toolkit.usage_in(compiled.assembler_log).values())
    return "are serialized" in compiled.assembler_log, spilled // 64


_REMEDIES: dict[str, Callable[[Compiled], bool]] = {
    "overlap_was_slow": lambda x: any(remark.name == "overlapped" for remark in x.remarks),
    # Elsewhere ptxas has all the registers, so addresses are the least of what it spills.
    "recompute_addresses": lambda x: "setmaxnreg" in x.ptx,
}


def _build(
    request: Request, dump_directory: str, lowered: tuple[ir.Module, list[Remark]] | None = None
) -> Compiled:
    """Only ptxas knows if the registers suffice. If not, choices that save some are tried."""
    compiled = _build_once(request, dump_directory, lowered)
    if lowered:
        return compiled
    first = request
    for switch, may_help in _REMEDIES.items():
        retry = request.with_switch(switch)
        if not may_help(compiled) or lowered_ir.obstacle_to(retry):
            continue
        if any(harm := _harm_in(compiled)) and _harm_in(other := _build_once(retry, "")) < harm:
            request, compiled = retry, other
    return _build_once(request, dump_directory) if dump_directory and request != first else compiled


#: Taken on import, since the files may be replaced while this process still runs their code.
_BUILD = stamp(LIBRARY, __file__, *backends.SOURCES)


@functools.cache
def _toolchain(chip: str) -> str:
    """Changes whenever the compiler, the assembler or the processor does."""
    return f"{__version__} {_BUILD} {backends.backend_for(chip).toolchain()!r}"


def _key(request: Request) -> str:
    chip = "cpu" if request.is_simulated else request.chip
    return hashlib.sha256(f"{request!r} {_toolchain(chip)}".encode()).hexdigest()


def _load_or_build(
    request: Request, lowered: tuple[ir.Module, list[Remark]] | None = None
) -> Compiled:
    key = _key(request)
    if entry := cache.load(key):
        header, binary = entry
        del header["title"]
        header["remarks"] = [Remark(**each) for each in header["remarks"]]
        return Compiled(**header, binary=binary)
    compiled = _build(request, "", lowered)
    header = {name: value for name, value in vars(compiled).items() if name != "binary"}
    header["remarks"] = list(map(vars, compiled.remarks))
    cache.store(key, {"title": f"{request.name} for {request.chip}", **header}, compiled.binary)
    return compiled


@functools.lru_cache(maxsize=256)
def _compile_cached(request: Request, _directory: Path) -> Compiled:
    return _load_or_build(request)


def _compile_with_python_passes(request: Request) -> Compiled:
    """Only running a function shows what it does, so the key is the IR that comes out."""
    module, remarks = lowered = lower(request)
    outcome = dataclasses.replace(request, traced=_text_of(module), passes=())
    return dataclasses.replace(_load_or_build(outcome, lowered), remarks=remarks)


def compile_request(request: Request) -> Compiled:
    request = _with_cpp_compiled(request)
    if root := os.environ.get("TEGULA_DUMP_DIR"):
        directory = Path(
            os.path.expanduser(root), f"{request.name}-{request.chip}-{_key(request)[:8]}"
        )
        directory.mkdir(parents=True, exist_ok=True)
        return _build(request, str(directory))
    if not cache.is_enabled():
        return _build(request, "")
    if request.passes:
        return _compile_with_python_passes(request)
    return _compile_cached(request, cache.directory())
