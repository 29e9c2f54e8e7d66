"""Writes small kernels directly in PTX, for what the compiler never emits or must not vouch for."""

import contextlib
import json
import math
import pathlib
import re
import sys
from typing import NamedTuple

import numpy as np
import pytest
from tegula._mlir import ir

from tegula import SimulationError
from tegula._ir.core import new_context
from tegula._launch.arguments import Call
from tegula._launch.arrays import HOST, describe
from tegula._simulator.launch import Executable, Options
from tegula._simulator.memory import SHARED_BASE
from tegula._simulator.traffic import Traffic

POINTER = "!llvm.ptr<1>"
ATOMIC = "atomic monotonic {alignment = 4 : i64}"
SPIN = (
    "{{\n.reg .pred done;\nretry:\nmbarrier.try_wait.parity.shared::cta.b64 done, [{}], {};\n"
    "@!done bra retry;\n}}"
)
ORDERS = [{"order": "earliest"}, {"order": "latest"}, {"order": "random", "seed": 1}]
TMA_LOAD = "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes"
TMA_STORE = "cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group"


class Register(NamedTuple):
    name: str
    type: str


def type_of(dtype):
    dtype = np.dtype(dtype)
    if dtype.name in ("bool", "bfloat16"):
        return "i1" if dtype.name == "bool" else "bf16"
    return ("f" if dtype.kind == "f" else "i") + str(8 * dtype.itemsize)


def aligned(array):
    """A copy that starts on a 128-byte line."""
    raw = np.empty(array.nbytes + 128, np.uint8)
    copy = raw[-raw.ctypes.data % 128 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Kernel:
    """An operand is a register, or a number or array that gives each thread's value.

    In a cluster, an array may have a row for each rank, and an output always has.
    """

    target, _IDS = "sm_90a", ("nvvm.read.ptx.sreg.tid.x", "nvvm.read.ptx.sreg.ctaid.x")

    def __init__(self, threads=32, shared_bytes=4096, blocks=1, cluster=None):
        self.threads, self.shared_bytes, self._blocks = threads, shared_bytes, blocks
        self._cluster, self._shape = cluster, (threads,)
        self._globals = []
        self.thread = np.arange(threads)
        self._lines, self._arrays, self._parameters, self._count = [], [], [], 0
        self._index, self.block = (self.op(f'"{name}"() : () -> i32', "i32") for name in self._IDS)
        if cluster:
            self._shape = (math.prod(cluster), threads)
            self.rank = np.arange(math.prod(cluster))[:, None].astype(np.int32)
            rank = self.op("nvvm.read.ptx.sreg.cluster.ctarank : i32", "i32")
            first = self.apply("llvm.mul", "i32", rank, threads)
            self._index = self.apply("llvm.add", "i32", first, self._index)

    def _name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def op(self, text, result=None):
        """The op gets the line of the test that asks for it."""
        frame = sys._getframe()
        while not pathlib.Path(frame.f_code.co_filename).name.startswith("test_"):
            frame = frame.f_back
        location = f'loc("tile"("{frame.f_code.co_filename}":{frame.f_lineno}:1))'
        name = self._name("%v")
        self._lines.append(f"{name} = {text} {location}" if result else f"{text} {location}")
        return Register(name, result)

    def _parameter(self, array, kind, describe_value):
        self._arrays.append(array)
        value = describe_value(["address", len(self._arrays) - 1])
        self._parameters.append({"type": kind, "value": value, "written": array.flags.writeable})
        return Register(f"%p{len(self._arrays) - 1}", POINTER)

    def pointer(self, array, offsets=0):
        """Each thread's pointer, `offsets` bytes into the array."""
        base = self._parameter(array, "i64", lambda address: address)
        return self._advance(base, self.value(offsets), "i8")

    def tensor_map(self, array, box, swizzle=0, im2col=()):
        fields = {
            "element_bytes": array.itemsize,
            "sizes": array.shape,
            "strides": [stride // array.itemsize for stride in array.strides],
            "box": box,
            "swizzle": swizzle,
            "im2col": im2col,
        }
        return self._parameter(array, "tensor_map", lambda address: {"address": address, **fields})

    def _advance(self, base, index, element):
        text = f"{base.name}[{index.name}] : ({base.type}, i32) -> {base.type}, {element}"
        return self.op(f"llvm.getelementptr {text}", base.type)

    def element(self, base, index, kind="i32"):
        return self._advance(base, self.value(index), kind)

    def shared_pointer(self, offsets=0):
        return self.apply("llvm.inttoptr", "!llvm.ptr<3>", self.shared(offsets))

    def own_shared_memory(self):
        """Its address as compiled kernels find it, which in a cluster says the rank too."""
        kind = "!llvm.array<0 x i8>"
        self._globals.append(f"llvm.mlir.global @shared_memory() {{addr_space = 3 : i32}} : {kind}")
        base = self.op("llvm.mlir.addressof @shared_memory : !llvm.ptr<3>", "!llvm.ptr<3>")
        return self.apply("llvm.ptrtoint", "i32", base)

    def local_array(self, count, kind="i32"):
        text = f"llvm.alloca {self.value(count).name} x {kind} : (i32) -> !llvm.ptr"
        return self.op(text, "!llvm.ptr")

    def string(self, text):
        name, escaped = self._name("@text"), "".join(f"\\{byte:02X}" for byte in text.encode())
        self._globals.append(f'llvm.mlir.global internal constant {name}("{escaped}\\00")')
        return self.op(f"llvm.mlir.addressof {name} : !llvm.ptr", "!llvm.ptr")

    def call(self, name, result, *operands):
        names, types = (", ".join(column) for column in zip(*operands, strict=True))
        if (declaration := f"llvm.func @{name}({types}) -> ({result or ''})") not in self._globals:
            self._globals.append(declaration)
        return self.op(f"llvm.call @{name}({names}) : ({types}) -> ({result or ''})", result)

    def _own_element(self, array):
        base = self._parameter(array, "i64", lambda address: address)
        return self._advance(base, self._index, type_of(array.dtype))

    def value(self, operand, dtype=np.int32):
        if isinstance(operand, Register):
            return operand
        if isinstance(operand, int):
            kind = type_of(dtype)
            return self.op(f"llvm.mlir.constant({operand} : {kind}) : {kind}", kind)
        array = np.array(np.broadcast_to(operand, self._shape), order="C")
        return self.load(self._own_element(array), type_of(array.dtype))

    def load(self, pointer, kind, how=""):
        return self.op(f"llvm.load {pointer.name} {how} : {pointer.type} -> {kind}", kind)

    def store(self, value, pointer, how=""):
        value = self.value(value)
        self.op(f"llvm.store {value.name}, {pointer.name} {how} : {value.type}, {pointer.type}")

    def atomic(self, operation, pointer, value, scope=""):
        value = self.value(value)
        operands = f"{pointer.name}, {value.name} {scope} monotonic : {pointer.type}, {value.type}"
        return self.op(f"llvm.atomicrmw {operation} {operands}", value.type)

    def compare(self, predicate, a, b):
        a, b = self.value(a), self.value(b)
        return self.op(f'llvm.icmp "{predicate}" {a.name}, {b.name} : {a.type}', "i1")

    def output(self, register, dtype=np.int32):
        """An array that `run` fills with each thread's value."""
        array = np.zeros(self._shape, dtype)
        self.store(register, self._own_element(array))
        return array

    def undefined(self, kind="i32"):
        return self.op(f"llvm.mlir.undef : {kind}", kind)

    def apply(self, name, result, *operands, attributes=""):
        operands = list(map(self.value, operands))
        names, types = (", ".join(column) for column in zip(*operands, strict=True))
        return self.op(f'"{name}"({names}) {attributes} : ({types}) -> {result}', result)

    def shared(self, offsets):
        addresses = SHARED_BASE + offsets
        return self.value(addresses if isinstance(addresses, int) else addresses.astype(np.int32))

    def ptx(self, template, *operands, results=(), tied=()):
        """Each `{}` is an operand or a list of them, and `{out}` lists the results or the tied."""
        types, inputs = [*results, *(register.type for register in tied)], []

        def place(operand):
            if isinstance(operand, list):
                return "{" + ", ".join(map(place, operand)) + "}"
            inputs.append(self.value(operand))
            return f"${len(types) + len(inputs) - 1}"

        out = "{" + ", ".join(f"${n}" for n in range(len(types))) + "}"
        text = template.format(*map(place, operands), out=out).replace("\n", "\\0A")
        constraints = ["=r"] * len(types) + ["r"] * len(inputs) + list(map(str, range(len(tied))))
        inputs += tied
        whole = f"!llvm.struct<({', '.join(types)})>" if types else None
        asm = self.op(
            f'llvm.inline_asm "{text}", "{",".join(constraints)}" '
            f"{', '.join(x.name for x in inputs)} : ({', '.join(x.type for x in inputs)}) "
            f"-> {whole or '()'}",
            whole,
        )
        return [
            self.op(f"llvm.extractvalue {asm.name}[{n}] : {whole}", kind)
            for n, kind in enumerate(types)
        ]

    @contextlib.contextmanager
    def only(self, mask):
        inside, after = self._name("^inside"), self._name("^after")
        self.op(f"llvm.cond_br {self.value(mask).name}, {inside}, {after}")
        self._lines.append(f"{inside}:")
        yield
        self.op(f"llvm.br {after}")
        self._lines.append(f"{after}:")

    def repeat(self, body):
        """Runs `body(count)` until it gives false. Returns how many times that took."""
        head, after = self._name("^head"), self._name("^after")
        count = Register(self._name("%count"), "i32")
        self.op(f"llvm.br {head}({self.value(0).name} : i32)")
        self._lines.append(f"{head}({count.name}: i32):")
        again, following = body(count), self.apply("llvm.add", "i32", count, 1)
        self.op(f"llvm.cond_br {again.name}, {head}({following.name} : i32), {after}")
        self._lines.append(f"{after}:")
        return following

    def spin_until(self, pointer, least):
        return self.repeat(lambda _: self.compare("slt", self.load(pointer, "i32", ATOMIC), least))

    def barrier(self):
        self.op("nvvm.barrier0")

    def fence(self):
        self.ptx("fence.proxy.async.shared::cta;")

    def read(self, offsets):
        return self.ptx("ld.shared.b32 {out}, [{}];", self.shared(offsets), results=["i32"])[0]

    def write(self, offsets, value=1):
        self.ptx("st.shared.b32 [{}], {};", self.shared(offsets), value)

    def fill_shared(self, image):
        """Puts the bytes at the start of shared memory, ready for either proxy."""
        rows = image.view(np.int32).reshape(*self._shape[:-1], -1, self.threads)
        for number, words in enumerate(np.moveaxis(rows, -2, 0)):
            self.write(4 * (number * self.threads + self.thread), words)
        self.fence()
        self.barrier()

    def dump_shared(self, size):
        """A function that gives the first bytes of shared memory after the run."""
        starts = range(0, size, 4 * self.threads)
        parts = [self.output(self.read(start + 4 * self.thread)) for start in starts]
        return lambda: np.concatenate(parts, axis=-1).view(np.uint8)

    def mbarrier(self, arrivals, number=0):
        """They lie at the end of shared memory."""
        address = self.shared(self.shared_bytes - 8 * (number + 1))
        with self.only(self.thread == 0):
            self.ptx(f"mbarrier.init.shared::cta.b64 [{{}}], {arrivals};", address)
            self.fence()
        self.synchronize()
        return address

    def synchronize(self):
        """The cluster if there is one, and otherwise the block."""
        if self._cluster:
            self.ptx("barrier.cluster.arrive;\nbarrier.cluster.wait;")
        else:
            self.barrier()

    def peer(self, address, rank):
        return self.ptx("mapa.shared::cluster.u32 $0, {}, {};", address, rank, results=["i32"])[0]

    def arrive_at(self, barrier, rank, scope=""):
        self.ptx(f"mbarrier.arrive{scope}.shared::cluster.b64 _, [{{}}];", self.peer(barrier, rank))

    def expect(self, barrier, count):
        """Thread zero announces the bytes and arrives."""
        template = "@{} mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};"
        self.ptx(template, self.thread == 0, barrier, count)

    def arrive(self, barrier):
        self.ptx("mbarrier.arrive.shared::cta.b64 _, [{}];", barrier)

    def wait(self, barrier, parity, scope=""):
        self.ptx(SPIN.replace(".parity", f".parity{scope}"), barrier, parity)

    def tma_load(self, offset, tensor_map, corner, barrier, expected):
        """By thread zero. The corner is fastest first."""
        with self.only(self.thread == 0):
            self.ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", barrier, expected)
            template = TMA_LOAD.format(len(corner)) + " [{}], [{}, {}], [{}];"
            self.ptx(template, self.shared(offset), tensor_map, corner, barrier)

    def tma_store(self, offset, tensor_map, corner):
        template = TMA_STORE.format(len(corner)) + " [{}, {}], [{}];\ncp.async.bulk.commit_group;"
        self.ptx(template, tensor_map, corner, self.shared(offset))

    def run(self, cooperative=False, **options):
        launch = {
            "name": "kernel",
            "grid": [self._blocks, 1, 1],
            "cooperative": cooperative,
            "threads": self.threads,
            "shared_bytes": self.shared_bytes,
            "parameters": self._parameters,
        }
        if self._cluster:
            x, y, z = launch["cluster"] = self._cluster
            launch["grid"] = [max(x, self._blocks), y, z]
        signature = ", ".join(f"%p{n}: {POINTER}" for n in range(len(self._arrays)))
        body = "\n".join([*self._lines, "llvm.return"])
        text = "\n".join([*self._globals, f"llvm.func @kernel({signature}) {{", body, "}"])
        module = ir.Module.parse(text, new_context())
        plan = ir.StringAttr.get(json.dumps([launch]), module.context)
        module.operation.attributes["tile.launch_plan"] = plan
        module.operation.attributes["tile.target"] = ir.StringAttr.get(self.target, module.context)
        call = Call(tuple(describe(array, "") for array in self._arrays), [], (), HOST)
        Executable(module).run(call, ["tensor"] * len(self._arrays), Options(**options))

    def traffic(self):
        traffic = Traffic()
        self.run(traffic=traffic)
        return [line.strip() for line in traffic.describe() if line.startswith(" ")]


class Faults(list):
    """Kernels that take a flag, and must be accepted once it mends them.

    The line at fault ends in `# here`.
    """

    def __init__(self, kernel=Kernel, **defaults):
        self._defaults = {"kernel": kernel, **defaults}

    def __call__(self, message, **settings):
        def add(build):
            case = (build, message, self._defaults | settings)
            self.append(pytest.param(case, id=build.__name__))
            return build

        return add

    @staticmethod
    def check(build, message, settings):
        make = (settings := settings.copy()).pop("kernel")
        faulty, mended = make(**settings), make(**settings)
        build(faulty, False)
        build(mended, True)
        for options in ORDERS:
            mended.run(**options)
            with pytest.raises(SimulationError) as caught:
                faulty.run(**options)
            lines = str(caught.value).splitlines()
            # A deadlock has no line of its own, but one for each wait.
            headline, quoted = (" ".join(lines), lines[2]) if ".py:" not in lines[0] else lines[:2]
            assert re.match(rf"(.*\.py:\d+: )?{message}", headline), caught.value
            assert quoted.endswith("# here"), caught.value
