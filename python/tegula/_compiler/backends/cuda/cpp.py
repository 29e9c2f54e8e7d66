"""Gives each `tile.call_extern` the PTX of its C++, which LLVM then takes as inline assembly.

Neither ptxas nor the linker inlines a function from other PTX, and NVIDIA's LLVM cannot read our
IR. So NVRTC compiles each call as a kernel with no parameters, and its body is cut out.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tegula._compiler.backends.cuda import nvrtc
from tegula._errors import CompileError
from tegula._ir.core import operations_in, source_line
from tegula._mlir import ir

_SOURCES = "tile.cpp"
#: The tracer passes the values of these as the last inputs of each call.
_GEOMETRY = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
_GEOMETRY_USE = re.compile("|".join(map(re.escape, _GEOMETRY)))
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_NAME = r"[\w$]+"
_DEFINITION = re.compile(
    rf"^\s*(?:\.visible |\.weak )?(?:\.func\s*(?:\([^)]*\))?\s*|"
    rf"\.(?:global|const|shared)(?: \.\w+(?: \d+)?)+ )({_NAME})",
    re.MULTILINE,
)
_STATIC_SHARED = re.compile(r"^\s*\.shared [^;]*;", re.MULTILINE)
_SYNCHRONIZING = re.compile(r"\b(bar(?!\.warp)|barrier|membar|fence|mbarrier)\.|\.(acq|volatile)")


def calls_in(module: ir.Module) -> list[Any]:
    return [op for op in operations_in(module) if op.operation.name == "tile.call_extern"]


def refusal(call: Any, message: str) -> CompileError:
    line = source_line(call.location)
    return CompileError(line.annotate(message) if line else message)


def _is_used(value: ir.Value) -> bool:
    """By more than conversions whose own results are unused."""
    owners = (use.owner.operation for use in value.uses)
    return any(not x.name.startswith("arith.") or any(map(_is_used, x.results)) for x in owners)


def _kernel_for(number: int, call: Any) -> str:
    needs_result = "true" if len(call.results) and _is_used(call.results[0]) else "false"
    return (
        f'#line 1 "the call of {number}"\nextern "C" __global__ void tegula_call_{number}() {{\n'
        f"constexpr bool tegula_needs_result = {needs_result};\n{call.source.value}\n}}\n"
    )


def _renamed(ptx: str, names: set[str], prefix: str) -> str:
    return re.sub(_NAME, lambda name: prefix + name[0] if name[0] in names else name[0], ptx)


def _cut_out(ptx: str, number: int) -> tuple[str, str]:
    """The body of a call's kernel, and the PTX without that kernel."""
    head = re.search(rf"\.visible \.entry tegula_call_{number}\(\s*\)[^{{]*\{{", ptx)
    assert head
    depth = 1
    for brace in re.compile("[{}]").finditer(ptx, head.end()):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            break
    return ptx[head.end() : brace.start()], ptx[: head.start()] + ptx[brace.end() :]


def _as_inline_assembly(body: str, call: Any) -> str:
    # Under their own names, its registers would hide those that LLVM puts for the operands.
    for name in set(re.findall(r"\.reg\s+\.\w+\s+%(\w+)<", body)):
        body = re.sub(rf"%{name}(?=\d+\b|<)", f"%cpp_{name}", body)
    body = re.sub(r"\bret(\.uni)?\s*;", "bra cpp_return;", body).replace("$", "$$")
    results, inputs = len(call.results), len(call.inputs)
    firsts = {"RESULT": 0, "INPUT": results, "POINTER": results + inputs}
    body = re.sub(r"TEGULA_([A-Z]+)_(\d+)", lambda x: f"${firsts[x[1]] + int(x[2])}", body)
    first = results + inputs - len(_GEOMETRY)
    body = _GEOMETRY_USE.sub(lambda name: f"${first + _GEOMETRY.index(name[0])}", body)
    return "\n".join(["{", *filter(None, map(str.strip, body.splitlines())), "cpp_return:", "}"])


def _compile(function: Any, calls: list[Any], chip: str, flags: Sequence[str]) -> str:
    parts = [Path(__file__).with_name("prelude.cuh").read_text(encoding="utf-8")]
    parts += [source.value for source in function.attributes[_SOURCES]]
    parts += [_kernel_for(number, call) for number, call in enumerate(calls)]
    try:
        ptx = nvrtc.compile_to_ptx("".join(parts), chip, flags)
    except CompileError as error:
        named = (call for call in calls if call.callee.value in str(error))
        raise refusal(next(named, calls[0]), f"its C++ does not compile:\n{error}") from None
    ptx = _COMMENT.sub(lambda found: found[1] or "", ptx)
    ptx = re.sub(r"^\.(version|target|address_size) .*", "", ptx, flags=re.MULTILINE)
    # The math library's functions and tables may be in our own PTX too.
    return _renamed(ptx, set(_DEFINITION.findall(ptx)), "cpp_")


def inline_calls(module: ir.Module, chip: str, flags: Sequence[str]) -> None:
    function, calls = module.body.operations[0], calls_in(module)
    # Unrolled code repeats a call, which is then compiled once.
    distinct = {_kernel_for(0, call): call for call in calls}
    rest, bodies = _compile(function, list(distinct.values()), chip, flags), {}
    for number, text in enumerate(distinct):
        body, rest = _cut_out(rest, number)
        # A static variable is one for the whole block, however often the body is repeated.
        rest += "".join(_STATIC_SHARED.findall(body))
        bodies[text] = _STATIC_SHARED.sub("", body)
    if _GEOMETRY_USE.search("".join(re.findall(r"\.func\b.*?^\}", rest, re.DOTALL | re.MULTILINE))):
        raise refusal(
            calls[0],
            "C++ that is not inlined reads the indices or sizes of its block or grid, which may "
            "differ from the launch's; pass them as arguments, or remove __noinline__",
        )
    with module.context:
        for call in calls:
            body = bodies[_kernel_for(0, call)]
            call.attributes["ptx"] = ir.StringAttr.get(_as_inline_assembly(body, call))
            if _SYNCHRONIZING.search(body + rest):
                call.attributes["synchronizes"] = ir.UnitAttr.get()
            del call.attributes["source"]
        del function.attributes[_SOURCES]
        if rest.strip():
            declarations = ir.ArrayAttr.get([ir.StringAttr.get(rest.strip())])
            module.operation.attributes["llvm.module_asm"] = declarations
