"""Each kind of error. Most kernels take a flag, and must be accepted once it mends them."""

import re

import numpy as np
import pytest

from simulator.assembly import ATOMIC, Faults, Kernel, aligned
from tegula import SimulationError
from tegula._simulator.memory import SHARED_BASE

fault = Faults(threads=64)


def tensor(k, rows=8, columns=32, box=(8, 32)):
    return k.tensor_map(aligned(np.zeros((rows, columns), np.int32)), box)


def copy_async(k):
    source = k.pointer(aligned(np.zeros(k.threads, np.int32)), np.int32(4 * k.thread))
    k.ptx("cp.async.ca.shared.global [{}], [{}], 4;", k.shared(4 * k.thread), source)  # here
    k.op("nvvm.cp.async.commit.group")


def multiply(k, fence="wgmma.fence.sync.aligned;"):
    """Every block of both operands is the first 128 bytes."""
    descriptor = np.int64(SHARED_BASE >> 4)
    return k.ptx(  # here
        fence + "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {out}, {}, {}, 0, 1, 1;"
        "wgmma.commit_group.sync.aligned;",
        descriptor,
        descriptor,
        results=["f32"] * 4,
    )


def retire(k, sums=(), pending=0):
    return k.ptx(f"wgmma.wait_group.sync.aligned {pending};", tied=sums)


@fault(r"race: thread 0 reads 'tile' in shared memory, .* a write by thread 63")
def read_after_write(k, mended):
    k.write(4 * k.thread)
    if mended:
        k.barrier()
    k.read(4 * k.thread[::-1])  # here


@fault(r"race: thread 0 reads .* a write by thread 1;")
def lanes_of_a_warp_are_not_in_step(k, mended):
    k.write(4 * k.thread)
    if mended:
        k.op(f"nvvm.bar.warp.sync {k.value(-1).name} : i32")
    k.read(4 * (k.thread ^ 1))  # here


@fault(r"race: thread 0 reads .* a write by thread 32")
def a_warp_barrier_orders_only_its_warp(k, mended):
    k.write(4 * k.thread)
    k.op(f"nvvm.bar.warp.sync {k.value(-1).name} : i32")
    k.read(4 * (k.thread ^ (31 if mended else 32)))  # here


@fault(r"race: thread 0 overwrites .* a read by thread 64", threads=96)
def one_of_many_readers_is_left_out_of_the_barrier(k, mended):
    k.read(0)
    with k.only(k.thread < 64):
        k.read(0)
    with k.only(k.thread < (96 if mended else 64)):
        k.ptx(f"bar.sync 1, {96 if mended else 64};")
    with k.only(k.thread == 0):
        k.write(0)  # here


@fault(r"race: thread \d+ writes .* a write by thread \d+")
def two_threads_write_in_one_instruction(k, mended):
    k.write(4 * (k.thread if mended else k.thread // 2))  # here


@fault(r"race: thread 0 reads .* a write by thread 1;")
def accesses_of_different_widths_share_one_byte(k, mended):
    with k.only(k.thread == 1):
        k.ptx("st.shared.b8 [{}], {};", k.shared(16 if mended else 15), k.value(1, np.int16))
    with k.only(k.thread == 0):
        k.ptx("ld.shared.v4.b32 {out}, [{}];", k.shared(0), results=["i32"] * 4)  # here


@fault(r"race: thread \d+ overwrites 'tensor' or 'tensor' in global memory")
def two_arguments_are_the_same_tensor(k, mended):
    array = np.zeros(64, np.int32)
    value = k.load(k.pointer(array, np.int32(4 * k.thread)), "i32")
    if mended:
        k.barrier()
    k.store(value, k.pointer(array, np.int32(4 * k.thread[::-1])))  # here


@fault(r"missing proxy fence: a wgmma .* after a write by thread", threads=128)
def a_writer_fences_only_after_the_barrier(k, mended):
    with k.only(k.thread < 32):
        k.write(4 * k.thread)
    k.barrier()
    with k.only(k.thread < (128 if mended else 32)):
        k.fence()
    retire(k, multiply(k))


@fault(r"missing proxy fence: a TMA copy overwrites .* after a read by thread")
def tma_overwrites_what_threads_read(k, mended):
    barrier = k.mbarrier(1)
    k.read(4 * k.thread)
    if mended:
        k.fence()
    k.barrier()
    k.tma_load(0, tensor(k), [0, 0], barrier, 1024)  # here
    k.wait(barrier, 0)


@fault(r"missing proxy fence: a TMA copy reads .* in global memory")
def a_shared_fence_does_not_cover_global_memory(k, mended):
    array, barrier = aligned(np.zeros(64, np.int32)), k.mbarrier(1)
    k.store(k.value(1), k.pointer(array, np.int32(4 * k.thread)))
    k.ptx("fence.proxy.async;" if mended else "fence.proxy.async.shared::cta;")
    k.barrier()
    k.tma_load(0, k.tensor_map(array, (64,)), [0], barrier, 256)  # here
    k.wait(barrier, 0)


@fault(r"missing wait: thread 0 reads .* a cp.async of thread 0")
def a_barrier_does_not_complete_a_copy(k, mended):
    copy_async(k)
    k.op(f"nvvm.cp.async.wait.group {0 if mended else 1}")
    k.barrier()
    k.read(4 * k.thread)  # here


@fault(r"race: thread 0 reads .* a cp.async of thread 1;")
def a_wait_covers_only_the_threads_own_copies(k, mended):
    copy_async(k)
    k.op("nvvm.cp.async.wait.group 0")
    k.read(4 * (k.thread if mended else k.thread ^ 1))  # here


@fault(r"missing wait: thread 0 reads .* a TMA copy")
def a_tma_load_is_read_on_the_wrong_parity(k, mended):
    barrier = k.mbarrier(1)
    k.wait(barrier, 1)
    k.barrier()
    k.tma_load(0, tensor(k), [0, 0], barrier, 1024)
    if mended:
        k.wait(barrier, 0)
    k.read(4 * k.thread)  # here


@fault(r"missing wait: thread 0 reads .* in global memory .* a TMA copy")
def a_tma_store_has_only_finished_reading(k, mended):
    array = aligned(np.zeros(64, np.int32))
    k.fill_shared(array)
    with k.only(k.thread == 0):
        k.tma_store(0, k.tensor_map(array, (64,)), [0])
        k.ptx(f"cp.async.bulk.wait_group{'' if mended else '.read'} 0;")
        k.write(0)
        k.load(k.pointer(array), "i32")  # here


@fault(r"'tile' is used before the wait for the wgmma", threads=128)
def the_wait_leaves_the_accumulator_in_flight(k, mended):
    k.fill_shared(np.zeros(128, np.int32))
    k.output(retire(k, multiply(k), 0 if mended else 1)[0], np.float32)  # here


@fault(r"'tile' is used before the wait for the wgmma", threads=128)
def the_accumulator_bypasses_the_wait(k, mended):
    k.fill_shared(np.zeros(128, np.int32))
    sums = multiply(k)
    retired = retire(k, sums)
    k.output((retired if mended else sums)[0], np.float32)  # here


@fault(r"missing fence: no wgmma.fence", threads=128)
def a_wgmma_has_no_fence(k, mended):
    retire(k, multiply(k) if mended else multiply(k, fence=""))


@fault(r"wrong arrival count: .* expects 63 in a phase, and gets 64")
def too_many_arrivals(k, mended):
    k.arrive(k.mbarrier(64 if mended else 63))  # here


@fault(r"wrong arrival count: nothing keeps the arrival of warp 1 in phase 1")
def an_arrival_may_count_for_either_phase(k, mended):
    barrier = k.mbarrier(32)
    with k.only(k.thread < 32):
        k.arrive(barrier)
    with k.only(k.thread >= 32):
        if mended:
            k.wait(barrier, 0)
        k.arrive(barrier)  # here


@fault(r"wrong arrival or byte count: the block exits while phase 0 has 64 of 65")
def too_few_arrivals(k, mended):
    k.arrive(k.mbarrier(64 if mended else 65))  # here


@fault(r"wrong arrival count: barrier 1 is for 32 threads")
def a_named_barrier_is_too_small(k, mended):
    k.ptx(f"bar.sync 1, {64 if mended else 32};")  # here


@fault(r"wrong byte count: copies bring more bytes")
def too_few_bytes_are_expected(k, mended):
    barrier = k.mbarrier(1)
    k.tma_load(0, tensor(k), [0, 0], barrier, 1024 if mended else 512)  # here
    k.wait(barrier, 0)


@fault(r"possible deadlock: .* before the wait of warp 1 has seen")
def a_waiter_can_fall_a_phase_behind(k, mended):
    barrier = k.mbarrier(32)
    k.wait(barrier, 1)  # here
    if mended:
        k.barrier()
    with k.only(k.thread < 32):
        k.arrive(barrier)


@fault(r"race: the wait of warp 1 .* can return two phases early")
def a_waiter_can_be_a_phase_ahead(k, mended):
    barrier = k.mbarrier(32)
    with k.only(k.thread < 32):
        k.arrive(barrier)
        k.wait(barrier, 0)
        k.arrive(barrier)
    if mended:
        k.barrier()
    with k.only(k.thread >= 32):
        k.wait(barrier, 1)  # here


@fault(r"the mbarrier of 'tile' is used before it is initialised")
def an_mbarrier_is_never_set_up(k, mended):
    k.arrive(k.mbarrier(64) if mended else k.shared(0))  # here


@fault(r"out-of-range access: .* on top of an mbarrier")
def a_tile_runs_into_an_mbarrier(k, mended):
    k.mbarrier(1)
    k.write(4096 - 4 * k.thread - (12 if mended else 8))  # here


@fault(r"out-of-range access: thread 63 touches 4 bytes of 'tile' at byte 4096 .* has 4096")
def past_the_end_of_shared_memory(k, mended):
    k.read(4096 - 4 * k.thread[::-1] - 4 * mended)  # here


@fault(r"out-of-range access: thread 0 touches 4 bytes of .* at byte -4 ")
def into_a_neighbouring_tensor(k, mended):
    whole = np.zeros(128, np.int32)
    k.pointer(whole[:64])
    k.load(k.pointer(whole[64:], np.int32(4 * k.thread - 4 * (not mended))), "i32")  # here


@fault(r"out-of-range access: thread 0 touches 4 bytes of 'tile' at byte 12 .* has 12")
def past_the_end_of_a_local_array(k, mended):
    k.store(1, k.element(k.local_array(4 if mended else 3), 3))  # here


@fault(r"misaligned access: thread 0 touches 8 bytes")
def a_vector_is_misaligned(k, mended):
    address = k.shared(8 if mended else 4)
    k.ptx("ld.shared.v2.b32 {out}, [{}];", address, results=["i32"] * 2)  # here


@fault(r"misaligned access: a TMA copy")
def a_tma_box_starts_inside_a_chunk(k, mended):
    barrier = k.mbarrier(1)
    k.tma_load(0, tensor(k), [4 if mended else 2, 0], barrier, 1024)  # here
    k.wait(barrier, 0)


@fault(r"invalid tensor map: .* strides that are multiples of 16")
def a_tensor_map_has_odd_strides(k, mended):
    barrier = k.mbarrier(1)
    k.tma_load(0, tensor(k, columns=32 if mended else 33), [0, 0], barrier, 1024)  # here
    k.wait(barrier, 0)


@fault(r"uninitialised data reaches the output")
def one_undefined_byte_survives_arithmetic(k, mended):
    for byte in range(4 if mended else 3):
        k.ptx("st.shared.b8 [{}], {};", k.shared(4 * k.thread + byte), k.value(1, np.int16))
    k.output(k.apply("llvm.mul", "i32", k.read(4 * k.thread), 3))  # here


@fault(r"uninitialised data reaches the output")
def a_select_takes_the_undefined_side(k, mended):
    k.output(k.apply("llvm.select", "i32", k.thread < 63 + mended, 1, k.undefined()))  # here


@fault(r"uninitialised data reaches the output")
def packing_keeps_the_halves_apart(k, mended):
    pair = k.apply(
        "llvm.insertelement", "vector<2xi16>", k.undefined("vector<2xi16>"), k.value(1, np.int16), 1
    )
    k.write(4 * k.thread, k.apply("llvm.bitcast", "i32", pair))
    address = k.shared(4 * k.thread + 2 * mended)
    k.output(k.ptx("ld.shared.b16 {out}, [{}];", address, results=["i16"])[0], np.int16)  # here


@fault(r"uninitialised data reaches the output")
def an_undefined_row_spoils_only_its_own_sums(k, mended):
    zero = k.value(np.float32(0))
    template = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {out}, {}, {}, {out};"
    sums = k.ptx(template, [0, k.undefined(), 0, 0], [0, 0], tied=[zero] * 4)
    k.output(sums[1 if mended else 2], np.float32)  # here


@fault(r"uninitialised data reaches the output")
def tma_stores_an_unwritten_row(k, mended):
    k.fill_shared(np.zeros((2, 32), np.int32))
    with k.only(k.thread == 0):
        k.tma_store(0, tensor(k, rows=2 if mended else 3), [0, 0])  # here
        k.ptx("cp.async.bulk.wait_group 0;")


@fault(r"uninitialised data decides a branch")
def a_branch_on_an_undefined_value(k, mended):
    condition = k.apply("llvm.and", "i1", k.undefined("i1"), k.thread < (0 if mended else 1))
    with k.only(condition):  # here
        pass


@fault(r"uninitialised data is used as an address")
def an_undefined_address(k, mended):
    k.ptx("@{} st.shared.b32 [{}], {};", k.thread < 1 - mended, k.undefined(), 0)  # here


@fault(r"work outstanding at exit: nothing waits for a cp.async")
def a_copy_outlives_the_block(k, mended):
    copy_async(k)
    k.op(f"nvvm.cp.async.wait.group {0 if mended else 1}")


@fault(r"work outstanding at exit: nothing waits for a TMA copy")
def a_tma_load_outlives_the_block(k, mended):
    barrier = k.mbarrier(1)
    k.tma_load(0, tensor(k), [0, 0], barrier, 1024)  # here
    if mended:
        k.wait(barrier, 0)


@fault(r"work outstanding at exit: nothing waits for a wgmma", threads=128)
def a_wgmma_outlives_the_block(k, mended):
    multiply(k)
    retire(k, pending=0 if mended else 1)


@fault(r"race: thread 0 atomically updates .* a write by thread 63; .* make both atomic")
def a_counter_is_cleared_too_late(k, mended):
    with k.only(k.thread == 63):
        k.write(0, 0)
    if mended:
        k.barrier()
    k.atomic("add", k.shared_pointer(), 1)  # here


@fault(r"race: thread 0 reads .* in global memory, .* an atomic update by thread 1;")
def a_counter_is_read_too_early(k, mended):
    counter = k.pointer(np.zeros(1, np.int32))
    k.atomic("add", counter, 1)
    with k.only(k.thread == 0):
        k.load(counter, "i32", ATOMIC if mended else "")  # here


@fault(r"race: thread 0 overwrites .* an atomic read by thread 1;")
def a_flag_is_set_by_a_plain_store(k, mended):
    flag = k.pointer(np.zeros(1, np.int32))
    k.load(flag, "i32", ATOMIC)
    with k.only(k.thread == 0):
        k.store(1, flag, ATOMIC if mended else "")  # here


@fault(r"uninitialised data reaches the output")
def a_counter_is_never_cleared(k, mended):
    k.atomic("xchg" if mended else "add", k.shared_pointer(4 * k.thread), 1)
    k.output(k.atomic("add", k.shared_pointer(4 * k.thread), 1))  # here


@fault(r"deadlock: this barrier is for the whole block, but is never reached by warp 1")
def a_warp_skips_a_barrier(k, mended):
    with k.only(k.thread < (64 if mended else 32)):
        k.barrier()  # here


@fault(r"deadlock: this barrier is for the whole block, but is never reached by thread 5;")
def a_thread_leaves_a_loop_of_barriers_early(k, mended):
    def body(count):
        k.barrier()  # here
        return k.compare("slt", count, np.int32(2 if mended else 2 - (k.thread == 5)))

    k.repeat(body)


@fault(r"wrong arrival count: barrier 1 is for 96 threads here, while warp 0 wait at it for 64")
def two_sides_of_a_barrier_disagree(k, mended):
    with k.only(k.thread < 32):
        k.ptx("bar.sync 1, 64;")
    with k.only(k.thread >= 32):
        k.ptx(f"bar.sync 1, {64 if mended else 96};")  # here


@fault(r"race: nothing keeps warps 2-3 from reaching barrier 1 while warps 0-1 use it", threads=128)
def two_teams_use_one_barrier(k, mended):
    with k.only(k.thread < 64):
        k.ptx("bar.sync 1, 64;")
    if mended:
        k.barrier()
    with k.only(k.thread >= 64):
        k.ptx("bar.sync 1, 64;")  # here


@fault(r"invalid mask: .* leave out thread 16$", threads=32)
def a_lane_is_missing_from_its_own_mask(k, mended):
    with k.only(k.thread < 17 - mended):
        k.op(f"nvvm.bar.warp.sync {k.value(0xFFFF).name} : i32")  # here


@fault(r"uninitialised data reaches the output", threads=32)
def a_shuffle_reads_a_lane_that_takes_no_part(k, mended):
    with k.only(k.thread < 16):
        kind = "<{kind = #nvvm<shfl_kind idx>}>"
        got = k.apply("nvvm.shfl.sync", "i32", 0xFFFF, 1, 16 - mended, 31, attributes=kind)
        k.output(got)  # here


@fault(r"false assumption: .* in thread 63")
def an_assumption_does_not_hold(k, mended):
    k.op(f"llvm.intr.assume {k.value(k.thread < 63 + mended).name} : i1")  # here


@pytest.mark.parametrize("case", fault)
def test_the_fault_is_found_in_every_order_until_it_is_mended(case):
    Faults.check(*case)


def test_a_deadlock_says_what_each_warp_waits_for():
    k = Kernel(threads=160)
    barrier = k.mbarrier(1)
    k.tma_load(0, tensor(k), [0, 0], barrier, 1040)
    with k.only(k.thread < 64):
        k.wait(barrier, 0)
    with k.only(k.thread // 32 == 2):
        k.ptx("bar.sync 3, 64;")
    with k.only(k.thread // 8 == 12):
        k.op("nvvm.elect.sync -> i1", "i1")
    with k.only(k.thread // 32 == 3):
        k.ptx("setmaxnreg.dec.sync.aligned.u32 24;")
    with pytest.raises(SimulationError) as caught:
        k.run()
    assert re.sub(r".*:\d+: ", "", str(caught.value)).splitlines() == [
        "deadlock: no thread can go on, after the exit of warp 4",
        "warps 0-1: waiting for parity 0 of the mbarrier of 'tile', whose phase 0 has 1 of 1 "
        "arrivals and 16 bytes too few",
        "    k.wait(barrier, 0)",
        "warp 2: waiting for barrier 3, with 32 of 64 threads",
        '    k.ptx("bar.sync 3, 64;")',
        "threads 96-103: waiting for the rest of the warp to reach the same instruction",
        '    k.op("nvvm.elect.sync -> i1", "i1")',
        "threads 104-127: waiting for the rest of the warpgroup to reach the same instruction",
        '    k.ptx("setmaxnreg.dec.sync.aligned.u32 24;")',
        "in block (0, 0, 0)",
    ]


def test_warps_can_wait_for_different_mbarriers_at_one_instruction():
    k = Kernel(threads=96)
    first, second = k.mbarrier(32, 0), k.mbarrier(32, 1)
    with k.only(k.thread < 64):
        k.wait(k.apply("llvm.select", "i32", k.thread < 32, first, second), 0)
        seen = k.output(k.read(4 * (k.thread // 32)))
    with k.only(k.thread >= 64):
        for number, barrier in enumerate([first, second]):
            with k.only(k.thread == 64):
                k.write(4 * number, 7 + number)
            k.arrive(barrier)
    k.run()
    assert seen[:64].tolist() == [7] * 32 + [8] * 32


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("membar.gl;", "the instruction 'membar.gl'"),
        ("barrier.cluster.wait.acquire;", "the instruction 'barrier.cluster.wait.acquire'"),
        ("again: bra again;", "the instruction 'again:'"),
        ("@{} setmaxnreg.dec.sync.aligned.u32 24;", "'setmaxnreg.*' under a predicate"),
    ],
)
def test_an_unknown_instruction_is_an_error_even_if_it_never_runs(text, what):
    k = Kernel()
    with k.only(k.thread < 0):
        k.ptx(text, k.thread > 0)
    with pytest.raises(SimulationError, match=f"does not know {what}"):
        k.run()


def test_an_unknown_op_is_an_error():
    k = Kernel()
    k.op("nvvm.read.ptx.sreg.clock : i32", "i32")
    with pytest.raises(SimulationError, match=r"does not know the op 'nvvm\.read\.ptx\.sreg\.clo"):
        k.run()
