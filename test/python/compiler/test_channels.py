"""Channels of shapes that no pass makes yet, written by hand and run through the later passes."""

import pytest
import torch

import tegula
import tegula.language as T
from support import assert_equal, integers, run_explicit
from tegula.passes import Pass, find, ir

ROWS = 8
ENGINES = [("sm_90a", "tma"), ("sm_90a", "cp_async"), ("sm_80", "cp_async"), ("sm_80", "threads")]


def in_place_of_the_kernel(threads, body):
    """A pass that gives the kernel this body, with `%A`, `%B`, `%n` and `%C` as its arguments."""

    def replace(module):
        (function,), (kernel,) = find(module, "func.func"), find(module, "tile.kernel")
        arguments = function.regions[0].blocks[0].arguments
        a, b, _, c = (argument.type for argument in arguments)
        written = ir.Module.parse(f"""
            !in = {a}
            !out = {c}
            !shared = memref<16x64xf32, #tile.shared>
            !rows = !tile.region<16x64xf32>
            !operand = memref<64x64xf16, #tile.shared<swizzle = 128>>
            !block = !tile.region<64x64xf16>
            #sums = #tile.layout<registers = [d1(2, 1), d0(2, 8), d1(8, 8)],
                                 threads = [d1(4, 2), d0(8, 1), d0(4, 16)]>
            !sums = !tile.fragment<64x64xf32, #sums>
            func.func @f(%A: !in, %B: {b}, %n: i32, %C: !out) {{
              %one = arith.constant 1 : i32
              tile.kernel "k" (%x, %y, %z) in (%one, %one, %one) threads {threads} {{
                {" ".join(f"%c{x} = arith.constant {x} : i32" for x in (0, 1, 2, 4, 8, 15))}
                {body}
              }}
              return
            }}""")
        block = written.body.operations[0].regions[0].blocks[0]
        for theirs, ours in zip(block.arguments, arguments, strict=True):
            theirs.replace_all_uses_with(ours)
        for op in list(block.operations)[:-1]:
            op.move_before(kernel)
        kernel.erase()

    return [Pass(replace, before="tile-allocate-shared")]


@T.prim_func
def tiles(
    A: T.Tensor((ROWS, 16, 64)),
    B: T.Tensor((ROWS, 16, 64)),
    n: T.int32,
    C: T.Tensor((ROWS, 16, 64)),
):
    with T.Kernel(1):
        T.clear(C)


def run(chip, threads, body, *inputs, program=tiles):
    return run_explicit(chip, program, *inputs, passes=in_place_of_the_kernel(threads, body))


def loads(engine, tensor, buffer):
    """Fills the next slot of `buffer` with tile `%k` of `tensor`."""
    copy = {
        "tma": "tile.tma_load %rows to %copy : !rows to !shared",
        "threads": "tile.copy %rows to %copy : !rows to !shared",
        "cp_async": f"""tile.parallel (%i, %j) in (16, 64) {{
            tile.async_load {tensor}[%k, %i, %j] to %copy[%i, %j] : !in to !shared
        }}""",
    }
    return f"""
        %rows = tile.slice {tensor}[%k, %c0, %c0] dims [1, 2] : !in -> !rows
        tile.produce %loads into %free {{
          %copy = tile.slot_view {buffer}[%free] : !shared
          {copy[engine]}
        }}"""


def producer(engine, tensor, buffer):
    return f"scf.for %k = %c0 to %n step %c1 : i32 {{ {loads(engine, tensor, buffer)} }}"


def difference(first, second, start="%c0", rows=16):
    """Rows of tile `%k` of the result: `first`, less `second` upside down."""
    return f"""
        tile.parallel (%r, %j) in ({rows}, 64) {{
          %i = arith.addi {start}, %r : i32
          %mirrored = arith.subi %c15, %i : i32
          %u = tile.load {first}[%i, %j] : !shared
          %v = tile.load {second}[%mirrored, %j] : !shared
          %w = arith.subf %u, %v : f32
          tile.store %w, %C[%k, %i, %j] : !out
        }}"""


@pytest.mark.parametrize(("chip", "engine"), ENGINES)
def test_two_producers_fill_each_slot_for_two_consumers(chip, engine):
    def consumer(start):
        return f"""
            scf.for %k = %c0 to %n step %c1 : i32 {{
              %slot = tile.wait %loads
              %first = tile.slot_view %a[%slot] : !shared
              %second = tile.slot_view %b[%slot] : !shared
              {difference("%first", "%second", start, rows=8)}
              tile.release %loads[%slot]
            }}"""

    body = f"""
        %loads = tile.channel <{engine}> depth 3 from [96, 128), [128, 192) to [0, 64), [64, 96)
        %a = tile.alloc "a" for %loads : !shared
        %b = tile.alloc "b" for %loads : !shared
        tile.roles threads [96, 128) {{ {producer(engine, "%A", "%a")} }}
                   threads [128, 192) {{ {producer(engine, "%B", "%b")} }}
                   threads [0, 64) {{ {consumer("%c0")} }}
                   threads [64, 96) {{ {consumer("%c8")} }}"""
    a, b = torch.randn(2, ROWS, 16, 64)
    assert_equal(run(chip, 192, body, a, b, ROWS), a - b.flip(1))


def holds_two_slots(load=""):
    """Each tile less the one before it, which stays in its slot meanwhile."""
    return f"""
        %none = tile.no_slot
        %last = scf.for %k = %c0 to %n step %c1 iter_args(%held = %none) -> !tile.slot : i32 {{
          {load}
          %slot = tile.wait %loads
          %new = tile.slot_view %a[%slot] : !shared
          %is_first = arith.cmpi eq, %k, %c0 : i32
          scf.if %is_first {{
            {difference("%new", "%new")}
          }} else {{
            %old = tile.slot_view %a[%held] : !shared
            {difference("%new", "%old")}
            tile.release %loads[%held]
          }}
          scf.yield %slot : !tile.slot
        }}"""


def less_the_tile_before(a):
    return a - torch.cat([a[:1], a[:-1]]).flip(1)


@pytest.mark.parametrize(("chip", "engine"), ENGINES)
def test_a_consumer_holds_two_slots_that_a_producer_fills(chip, engine):
    body = f"""
        %loads = tile.channel <{engine}> depth 2 from [64, 96) to [0, 64)
        %a = tile.alloc "a" for %loads : !shared
        tile.roles threads [64, 96) {{ {producer(engine, "%A", "%a")} }}
                   threads [0, 64) {{ {holds_two_slots()} }}"""
    a = torch.randn(ROWS, 16, 64)
    assert_equal(run(chip, 96, body, a, a, ROWS), less_the_tile_before(a))


@pytest.mark.parametrize(("chip", "engine"), [*ENGINES, ("gfx950", "cp_async")])
def test_prefetching_spares_the_slots_that_are_held(chip, engine):
    body = f"""
        %loads = tile.channel <{engine}> depth 4 from [0, 128) to [0, 128)
        %a = tile.alloc "a" for %loads : !shared
        {holds_two_slots(loads(engine, "%A", "%a"))}"""
    a = torch.randn(ROWS, 16, 64)
    assert_equal(run(chip, 128, body, a, a, ROWS), less_the_tile_before(a))


def test_holding_more_slots_than_there_are_is_refused():
    body = f"""
        %loads = tile.channel <tma> depth 1 from [64, 96) to [0, 64)
        %a = tile.alloc "a" for %loads : !shared
        tile.roles threads [64, 96) {{ {producer("tma", "%A", "%a")} }}
                   threads [0, 64) {{ {holds_two_slots()} }}"""
    with pytest.raises(tegula.CompileError, match="fewer slots than a consumer holds at once"):
        tegula.compile(tiles, target="sm_90a", passes=in_place_of_the_kernel(96, body))


@pytest.mark.parametrize("depth", [1, 3])
def test_consumers_take_turns_and_pass_the_turn_on_by_a_channel(depth):
    def consumer(start, own, other):
        return f"""
            tile.advance %loads by {start}
            scf.for %first = {start} to %n step %c4 : i32 {{
              %is_later = arith.cmpi sgt, %first, %c0 : i32
              scf.if %is_later {{
                %turn = tile.wait {own}
                tile.release {own}[%turn]
              }}
              %end = arith.addi %first, %c2 : i32
              scf.for %k = %first to %end step %c1 : i32 {{
                %slot = tile.wait %loads
                %tile = tile.slot_view %a[%slot] : !shared
                {difference("%tile", "%tile")}
                tile.release %loads[%slot]
              }}
              tile.produce {other} {{}}
              tile.advance %loads by %c2
            }}"""

    body = f"""
        %loads = tile.channel <tma> depth {depth} from [128, 160) to [0, 64), [64, 128) {{in_turns}}
        %ping = tile.channel <threads> depth 1 from [64, 128) to [0, 64)
        %pong = tile.channel <threads> depth 1 from [0, 64) to [64, 128)
        %a = tile.alloc "a" for %loads : !shared
        tile.roles threads [128, 160) {{ {producer("tma", "%A", "%a")} }}
                   threads [0, 64) {{ {consumer("%c0", "%ping", "%pong")} }}
                   threads [64, 128) {{ {consumer("%c2", "%pong", "%ping")} }}"""
    a = torch.randn(ROWS, 16, 64)
    assert_equal(run("sm_90a", 160, body, a, a, ROWS), a - a.flip(1))


def test_roles_that_a_loop_enters_again_keep_their_places():
    body = f"""
        %loads = tile.channel <tma> depth 3 from [64, 96) to [0, 64)
        %a = tile.alloc "a" for %loads : !shared
        scf.for %k = %c0 to %n step %c1 : i32 {{
          tile.roles threads [64, 96) {{ {loads("tma", "%A", "%a")} }} threads [0, 64) {{
            %slot = tile.wait %loads
            %tile = tile.slot_view %a[%slot] : !shared
            {difference("%tile", "%tile")}
            tile.release %loads[%slot]
          }}
        }}"""
    a = torch.randn(ROWS, 16, 64)
    assert_equal(run("sm_90a", 96, body, a, a, ROWS), a - a.flip(1))


@T.prim_func
def products(
    A: T.Tensor((5, 64, 64), "float16"),
    B: T.Tensor((5, 64, 64), "float16"),
    n: T.int32,
    C: T.Tensor((2, 64, 64)),
):
    with T.Kernel(1):
        T.clear(C)


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_two_warpgroups_keep_gemms_in_flight_on_one_channel(steps):
    def consumer(lhs, rhs, result):
        return f"""
            %sums = tile.alloc "sums" : !sums
            tile.parallel (%i, %j) in (64, 64) attributes {{layout = #sums}} {{
              %zero = arith.constant 0.0 : f32
              tile.store %zero, %sums[%i, %j] : !sums
            }}
            scf.for %k = %c0 to %n step %c1 : i32 {{
              %slot = tile.wait %loads
              %lhs = tile.slot_view {lhs}[%slot] : !operand
              %rhs = tile.slot_view {rhs}[%slot] : !operand
              tile.gemm %lhs, %rhs, %sums {{mma = #tile.mma<warpgroup, warps = [4, 1]>}}
                  : !operand, !operand, !sums
              tile.release %loads[%slot]
            }}
            tile.parallel (%i, %j) in (64, 64) attributes {{layout = #sums}} {{
              %sum = tile.load %sums[%i, %j] : !sums
              tile.store %sum, %C[{result}, %i, %j] : !out
            }}"""

    body = f"""
        %loads = tile.channel <tma> depth 2 from [256, 288) to [0, 128), [128, 256)
        %a = tile.alloc "a" for %loads : !operand
        %b = tile.alloc "b" for %loads : !operand
        tile.roles threads [256, 288) {{
          scf.for %k = %c0 to %n step %c1 : i32 {{
            %of_a = tile.slice %A[%k, %c0, %c0] dims [1, 2] : !in -> !block
            %of_b = tile.slice %B[%k, %c0, %c0] dims [1, 2] : !in -> !block
            tile.produce %loads into %free {{
              %to_a = tile.slot_view %a[%free] : !operand
              %to_b = tile.slot_view %b[%free] : !operand
              tile.tma_load %of_a to %to_a : !block to !operand
              tile.tma_load %of_b to %to_b : !block to !operand
            }}
          }}
        }} threads [0, 128) {{ {consumer("%a", "%b", "%c0")} }}
          threads [128, 256) {{ {consumer("%b", "%a", "%c1")} }}"""
    a, b = integers(2, 5, 64, 64)
    expected = torch.stack([(a @ b)[:steps].sum(0), (b @ a)[:steps].sum(0)])
    assert_equal(run("sm_90a", 288, body, a.half(), b.half(), steps, program=products), expected)
