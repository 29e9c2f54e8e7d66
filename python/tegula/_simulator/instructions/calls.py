"""Calls of the device's run-time library: printing and assertions, and otherwise mathematics."""

import re
import sys
from collections.abc import Callable

import numpy as np

from tegula._simulator.faults import Fault, unsupported
from tegula._simulator.instructions.accesses import ADDRESS
from tegula._simulator.instructions.library import call_library
from tegula._simulator.instructions.table import OPS, Op, OpDecoder, op
from tegula._simulator.machine import Group, Step
from tegula._simulator.memory import STRINGS, TAG_SHIFT
from tegula._simulator.values import split

_CONVERSION = re.compile(r"%(?:%|ll[dux]|(?:\.\d+)?[efg])?")
_SLOT = 8
_ASSERTION = re.compile(r"(.*?:\d+): assertion failed:? ?(.*)\n", re.DOTALL)
_ARGUMENTS_IN_A_CALL = 7


def _string(operation: Op, address: int) -> str:
    if address >> TAG_SHIFT != STRINGS:
        raise unsupported("a string that is not a constant")
    number, offset = divmod(int(address) - (STRINGS << TAG_SHIFT), 1 << 32)
    return operation.program.strings[number][offset:].split(b"\0")[0].decode(errors="replace")


def _format(template: str, slots: list[bytes]) -> str:
    remaining = iter(slots)

    def convert(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        if match[0] == "%":
            raise unsupported(f"the format {template!r}")
        kind = {"d": np.int64, "u": np.uint64, "x": np.uint64}.get(match[0][-1], np.float64)
        return str(match[0].replace("ll", "") % np.frombuffer(next(remaining), kind).item())

    return _CONVERSION.sub(convert, template)


def _print(operation: Op) -> Step:
    """Undefined data is printed as it lies, since looking at it is a way to find it."""
    site, (text, buffer), result = operation.site, operation.inputs, operation.outputs[0]

    def run(group: Group) -> None:
        machine, lines = group.machine, {}
        for address, lanes in group.by_value(group.lanes, text, ADDRESS):
            template = _string(operation, address)
            count = sum(each != "%%" for each in _CONVERSION.findall(template))
            pointers = machine.origins.defined(group.registers[buffer], lanes, ADDRESS)
            slots = [
                machine.load(site, lanes, pointers[lanes.index] + _SLOT * slot, _SLOT)[0]
                for slot in range(count)
            ]
            for row, thread in enumerate(lanes.threads):
                lines[thread] = _format(template, [slot[row].tobytes() for slot in slots])
            group.registers[result] = np.full(machine.width, count, np.int32)
        sys.stdout.write("".join(lines[thread] for thread in sorted(lines)))

    return run


def _failure(operation: Op, group: Group, place: str, message: str) -> Fault:
    text = f"T.device_assert failed: {message}".removesuffix(": ")
    # The site has the same place, and quotes the line.
    fault = Fault(text if operation.site.line else f"{place}: {text}")
    fault.culprits = str(group.lanes)
    return fault


def _fail(operation: Op) -> Step:
    def run(group: Group) -> None:
        message, file, line = (group.defined(x, "is printed")[0] for x in operation.inputs[:3])
        place = f"{_string(operation, file)}:{line}"
        raise _failure(operation, group, place, _string(operation, message))

    return run


def _begin_message(operation: Op) -> None:
    """AMD's printing names a message by a number, which each call that extends it replaces."""
    program = operation.program
    program.initial[operation.outputs[0]] = program.uniform(operation.result_type, 0)


def _extend_message(operation: Op, parts_of: Callable[[Group, int], list[bytes]]) -> Step:
    is_last, result = operation.constant(-1), operation.outputs[0]
    is_dying = any(each.name == "llvm.intr.trap" for each in operation.source.block.operations)

    def run(group: Group) -> None:
        drafts, threads = group.machine.drafts, group.lanes.threads.tolist()
        numbers = group.defined(operation.inputs[0], "names a message").tolist()
        messages = [
            drafts[number] + parts_of(group, thread)
            for thread, number in zip(threads, numbers, strict=True)
        ]
        group.registers[result] = following = np.zeros(group.machine.width, np.int64)
        if not is_last:
            following[threads] = len(drafts) + np.arange(len(threads))
            drafts += messages
            return
        lines = [_format(text.decode(errors="replace"), slots) for text, *slots in messages]
        if is_dying and (match := _ASSERTION.fullmatch(lines[0])):
            raise _failure(operation, group, *match.groups())
        sys.stdout.write("".join(lines))

    return run


def _append_string(operation: Op) -> Step:
    def parts_of(group: Group, thread: int) -> list[bytes]:
        address, length = (split(group.registers[x])[0][thread] for x in operation.inputs[1:3])
        text = _string(operation, address).encode()
        if length != len(text) + 1:
            raise Fault(f"out-of-range access: {text!r} and its NUL are printed as {length} bytes")
        return [text]

    return _extend_message(operation, parts_of)


def _append_arguments(operation: Op) -> Step:
    if not 0 <= (count := operation.constant(1)) <= _ARGUMENTS_IN_A_CALL:
        raise unsupported(f"printing {count} values in one call")
    sources = operation.inputs[2 : 2 + count]
    return _extend_message(
        operation,
        lambda group, thread: [split(group.registers[x])[0][thread].tobytes() for x in sources],
    )


@op("llvm.intr.trap")
def _trap(_: Op) -> Step:
    def run(group: Group) -> None:
        raise Fault(f"the kernel is stopped by a trap in {group.lanes}")

    return run


_NVIDIA_CALLS: dict[str, OpDecoder] = {"vprintf": _print, "__assertfail": _fail}
_AMD_CALLS: dict[str, OpDecoder] = {
    "__ockl_printf_begin": _begin_message,
    "__ockl_printf_append_string_n": _append_string,
    "__ockl_printf_append_args": _append_arguments,
}


@op("llvm.call")
def _call(operation: Op) -> Step | None:
    decoders = _AMD_CALLS if operation.program.chip.is_amd else _NVIDIA_CALLS
    return decoders.get(operation.attributes["callee"].value, call_library)(operation)


@op("llvm.intr.assume")
def _assume(operation: Op) -> Step:
    def run(group: Group) -> None:
        broken = group.lanes.where(~split(group.registers[operation.inputs[0]])[0])
        if broken.count:
            raise Fault(f"false assumption: what is promised here does not hold in {broken}")

    return run


@op("llvm.call_intrinsic")
def _call_intrinsic(operation: Op) -> Step | None:
    if (name := operation.attributes["intrin"].value) not in OPS:
        raise unsupported(f"the intrinsic '{name}'")
    return OPS[name](operation)


@op("llvm.readcyclecounter")
def _read_clock(operation: Op) -> Step:
    """Time is not modelled, so the clock ticks only when it is read."""

    def run(group: Group) -> None:
        group.machine.ticks += 1
        group.blend_in(operation.outputs[0], np.full(group.machine.width, group.machine.ticks))

    return run
