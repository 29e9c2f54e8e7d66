"""Breaks each piece of synchronization in lowered GEMMs. The simulator must object to every one."""

import dataclasses
import re
from collections.abc import Callable

import pytest
import torch
from tegula._mlir import ir

import tegula
import tegula.language as T
from fuzz.chains import Chain
from support import assert_equal, has_remark, integers
from tegula._compiler import pipeline
from tegula._ir.core import new_context
from tegula._simulator.launch import Executable, Options

STAGES = 3
TILE, DEPTH = 64, 32
#: A loop that goes round its multi-buffer twice, and one that is shorter than the multi-buffer.
TRIP_COUNTS = (2 * STAGES + 1, 1)

OPS = re.compile(r"nvvm\.(barrier0|bar\.warp\.sync|cp\.async\.(wait|commit)\.group)")
INSTRUCTIONS = re.compile(
    r"\{\\0A\.reg \.pred.*?\\0A\}"
    r"|(@\$\d+ )?(bar\.sync|barrier\.cluster|fence\.(proxy|mbarrier_init)"
    r"|wgmma\.(fence|wait_group|commit_group)|tcgen05\.(fence|wait|commit)"
    r"|(cp\.async\.)?mbarrier\.arrive|cp\.async\.bulk\.(wait|commit)_group)[^;]*;"
)
PARITY = re.compile(r"(%\w+) : \(i32, i32\)")
ARRIVALS = re.compile(r"(?<=mbarrier\.init\.shared::cta\.b64 \[\$0\], )\d+")
BYTES = re.compile(r"(?<=expect_tx\.shared::cta\.b64 _, \[\$0\], )\d+")
GROUPS = re.compile(
    r"(?:(?<=wait\.group )|(?<=wait_group\.sync\.aligned )|(?<=bulk\.wait_group\.read ))\d+"
)


def opcode_of(text):
    return re.search(r"(mbarrier|cp|bar|fence|wgmma|tcgen05)[a-z_.]*", text)[0].removesuffix(
        ".shared"
    )


def edits_of(line):
    """Each way to break the line, with a name."""
    if match := OPS.search(line):
        yield f"delete {match[1]}", ""
    if "llvm.inline_asm" in line:
        for match in INSTRUCTIONS.finditer(line):
            yield f"delete {opcode_of(match[0])}", line[: match.start()] + line[match.end() :]
    if "try_wait.parity" in line:
        flip = "%one = llvm.mlir.constant(1 : i32) : i32\n%flipped = llvm.xor {}, %one : i32\n"
        yield (
            "flip parity",
            flip.format(PARITY.search(line)[1]) + PARITY.sub("%flipped : (i32, i32)", line),
        )
    if "llvm.atomicrmw" in line and " acq_rel" in line:
        for order in ("acquire", "release"):
            yield f"only {order}", line.replace(" acq_rel", f" {order}")
    counts = {"arrivals": (ARRIVALS, 1, -1), "bytes": (BYTES, 16, -16), "groups": (GROUPS, 1)}
    for name, (pattern, *changes) in counts.items():
        if match := pattern.search(line):
            for change in changes:
                yield f"{name} {change:+}", pattern.sub(str(int(match[0]) + change), line)


def mutants_of(text):
    lines, seen = text.splitlines(), []
    for number, line in enumerate(lines):
        for name, edited in edits_of(line):
            seen.append(name)
            mutant = "\n".join([*lines[:number], edited, *lines[number + 1 :]])
            yield f"{name} #{seen.count(name)}", mutant


def gemm_of(tiles, stages):
    K = T.dynamic("K")

    @T.prim_func
    def gemm(
        A: T.Tensor((tiles * TILE, K), "float16"),
        B: T.Tensor((K, TILE), "float16"),
        C: T.Tensor((tiles * TILE, TILE), "float16"),
    ):
        with T.Kernel(1):
            A_tile = T.alloc_shared((TILE, DEPTH), "float16")
            B_tile = T.alloc_shared((DEPTH, TILE), "float16")
            acc = T.alloc_fragment((TILE, TILE), "float32")
            for tile in T.serial(tiles):
                T.clear(acc)
                for k in T.Pipelined(T.ceildiv(K, DEPTH), num_stages=stages):
                    T.copy(A[tile * TILE, k * DEPTH], A_tile)
                    T.copy(B[k * DEPTH, 0], B_tile)
                    T.gemm(A_tile, B_tile, acc)
                T.copy(acc, C[tile * TILE, 0])

    return gemm


def grid_of_gemms(adds):
    """A tile for each block, as many as the call brings. Its result leaves in two subtiles."""
    M, K = T.dynamic("M, K")

    @T.prim_func
    def gemm(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, 2 * TILE), "float16"),
        C: T.Tensor((M, 2 * TILE), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, TILE)) as tile:
            A_tile = T.alloc_shared((TILE, DEPTH), "float16")
            B_tile = T.alloc_shared((DEPTH, 2 * TILE), "float16")
            acc = T.alloc_fragment((TILE, 2 * TILE), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, DEPTH), num_stages=STAGES):
                T.copy(A[tile * TILE, k * DEPTH], A_tile)
                T.copy(B[k * DEPTH, 0], B_tile)
                T.gemm(A_tile, B_tile, acc)
            if adds:
                T.atomic_add(C[tile * TILE, 0], acc)
            else:
                T.copy(acc, C[tile * TILE, 0])

    return gemm


def overlapped_gemms():
    """The product twice over. One gemm, and its slot, are held while the other's sum is used."""
    K = T.dynamic("K")

    @T.prim_func
    def gemm(
        A: T.Tensor((TILE, K), "float16"),
        B: T.Tensor((K, TILE), "float16"),
        C: T.Tensor((TILE, TILE), "float16"),
    ):
        with T.Kernel(1):
            A_tile = T.alloc_shared((TILE, DEPTH), "float16")
            B_tile = T.alloc_shared((DEPTH, TILE), "float16")
            part, total, acc = (T.alloc_fragment((TILE, TILE), "float32") for _ in range(3))
            T.clear(total)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, DEPTH), num_stages=STAGES):
                T.copy(A[0, k * DEPTH], A_tile)
                T.copy(B[k * DEPTH, 0], B_tile)
                T.gemm(A_tile, B_tile, part, clear_accum=True)
                T.gemm(A_tile, B_tile, acc)
                if k * DEPTH < K:
                    for i, j in T.Parallel(TILE, TILE):
                        total[i, j] += part[i, j]
            for i, j in T.Parallel(TILE, TILE):
                C[i, j] = (total[i, j] + acc[i, j]) / 2

    return gemm


@dataclasses.dataclass
class Case:
    target: str
    tiles: int = 1
    stages: int = STAGES
    without: str = ""
    #: Makes a program other than `gemm_of`'s.
    program: Callable[[], object] | None = None
    #: The name and fields of a remark, so that the case tests the schedule that it is meant to.
    schedule: dict[str, str] | None = None
    #: The mutants that are still correct programs, and why.
    harmless: dict[str, str] = dataclasses.field(default_factory=dict)


def at_exit(commit, wait):
    reason = "the last group is for an author's stores that have none, and here it is empty"
    return dict.fromkeys(
        [f"delete cp.async.bulk.commit_group #{commit}", f"groups +1 #{wait}"], reason
    )


def rejoins(*numbers):
    reason = "it rejoins a warp for the sake of ptxas, and orders nothing that the program needs"
    return deleted("bar.warp.sync", numbers, reason)


def last_turn(number):
    return {f"delete bar.sync #{number}": "it takes the turn that nobody needs any more"}


def deleted(opcode, numbers, reason):
    return dict.fromkeys([f"delete {opcode} #{number}" for number in numbers], reason)


LAST_RELEASE = {
    "delete mbarrier.arrive #2": "nothing is loaded after the last release, unless a tile follows"
}
NEXT_PROLOGUE = {
    "delete barrier0 #1": "the next tile's prologue fills every slot but the one last read, "
    "which the barrier pass does not know, since it takes a multi-buffer as a whole"
}
PAIR_SET_UP = {"delete fence.proxy.async #1": "the cluster's fence covers the mbarriers too"}
TWO_COPIES = dict.fromkeys(
    [
        "delete cp.async.commit.group #1",
        *(f"{edit} #{n}" for edit in ("delete cp.async.wait.group", "groups +1") for n in (1, 2)),
    ],
    "each copy has a commit and a wait of its own, and one of each would cover both",
)
SET_UP = {"delete barrier0 #1": "the barrier after the mbarriers' set-up is followed by the loop's"}
CASES = {
    "sm_80": Case("sm_80"),
    "sm_80-two-tiles": Case("sm_80", tiles=2, harmless=NEXT_PROLOGUE),
    "sm_80-serial": Case("sm_80", stages=0, harmless=TWO_COPIES),
    "sm_90a": Case("sm_90a", harmless=LAST_RELEASE | rejoins(1)),
    "sm_90a-two-tiles": Case("sm_90a", tiles=2, harmless=at_exit(2, 3) | rejoins(1)),
    "sm_90a-serial": Case("sm_90a", stages=0, harmless=SET_UP),
    "sm_90a-one-role": Case("sm_90a", without="tl.disable_warp_specialized"),
    "sm_90a-cp.async": Case("sm_90a", without="tl.disable_tma_lower", harmless=LAST_RELEASE),
    "sm_90a-mma.sync": Case("sm_90a", without="tl.disable_wgmma", harmless=rejoins(1)),
    "sm_90a-overlap": Case(
        "sm_90a",
        program=overlapped_gemms,
        schedule={"name": "gemm-overlaps-compute"},
        harmless=rejoins(1),
    ),
    "sm_90a-pairs": Case(
        "sm_90a",
        tiles=5,
        program=lambda: grid_of_gemms(adds=False),
        schedule={"name": "multicast"},
        harmless=at_exit(3, 5) | PAIR_SET_UP | rejoins(1, 2),
    ),
    "sm_90a-persistent": Case(
        "sm_90a",
        tiles=3,
        program=lambda: grid_of_gemms(adds=True),
        schedule={"name": "transfer", "operation": "add", "dest": "C", "engine": "TMA"},
        without="tegula.disable_multicast",
        harmless=at_exit(3, 5) | rejoins(1),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_mutant_is_caught_or_harmless(case):
    # A short loop must reuse its slots, or nothing would need their barriers.
    configs = dict.fromkeys(filter(None, ["tegula.disable_extra_stages", case.without]), True)
    program = case.program() if case.program else gemm_of(case.tiles, case.stages)
    kernel = tegula.compile(program, target=case.target, pass_configs=configs)
    assert not case.schedule or has_remark(kernel, **case.schedule)

    def calls():
        for trips in TRIP_COUNTS:
            a = integers(case.tiles * TILE, trips * DEPTH, dtype=torch.float16)
            b = integers(trips * DEPTH, kernel.params[1].shape[1], dtype=torch.float16)
            yield (a, b, a.new_zeros(len(a), b.shape[1])), a.float() @ b.float()

    assert survivors_of(kernel, calls) == set(case.harmless)


def test_the_mutants_of_an_overlapped_loop():
    chain = Chain(queries=256, keys=384, without="multicast")
    assert all(has_remark(chain.compile(), name) for name in ("turns", "persistent"))
    survivors = chain_survivors(chain, "overlapped")
    assert survivors == set(last_turn(10) | at_exit(5, 9) | rejoins(1, 2, 3))


def chain_survivors(chain, remark, **fields):
    kernel, inputs = chain.compile(), chain.arguments()[:3]
    assert has_remark(kernel, remark, **fields)
    expected = chain.expected(*inputs)
    return survivors_of(kernel, lambda: [((*inputs, torch.zeros_like(expected)), expected)])


def test_the_mutants_of_a_tile_queue():
    chain = Chain(queries=384, keys=384, ahead=1, is_bounded=True, without="overlap")
    harmless = last_turn(11) | at_exit(5, 7) | rejoins(1, 2, 3, 4)
    assert chain_survivors(chain, "persistent", source="a queue") == set(harmless)


def test_the_mutants_of_a_split_accumulator():
    chain = Chain(tile=(64, 64, 512), values="keys", queries=64, keys=256)
    assert chain_survivors(chain, "accumulator-split") == set(rejoins(1))


def test_the_mutants_of_an_overlapped_loop_on_tensor_memory():
    chain = Chain(chip="sm_100a", queries=256, keys=384, without="multicast")
    fences = 1, 2, 3, 5, 6, 7, 8, 10, 11, 13, 15, 16, 17, 18, 22, 23, 24
    twice = "each access of tensor memory is ordered by itself, and a neighbour's serves as well"
    harmless = (
        deleted("tcgen05.fence", fences, twice)
        | deleted("bar.sync", (1, 3, 4, 6, 8), twice)
        | deleted("barrier0", [2], "the epilogue's barrier also precedes the release of the memory")
        | deleted("tcgen05.wait", (3, 4, 10, 11), "a later store's wait covers this one too")
        | rejoins(*range(1, 9))
    )
    assert chain_survivors(chain, "overlapped") == set(harmless)


def test_the_mutants_of_stream_k():
    configs = {"tegula.always_stream_k": True, "tegula.disable_extra_stages": True}
    kernel = tegula.compile(grid_of_gemms(adds=False), target="sm_90a", pass_configs=configs)
    assert has_remark(kernel, "stream-k")

    def calls():
        # Seven parts are added in two levels. Then blocks have a whole tile and a part of another.
        for tiles, steps in (1, 28), (45, 8):
            a, b = integers(tiles * TILE, steps * DEPTH), integers(steps * DEPTH, 2 * TILE)
            yield (a.half(), b.half(), torch.zeros(len(a), 2 * TILE).half()), (a @ b).half()

    twice = "the staged result is ordered at each branch around it, and one of those would do"
    barriers = deleted("bar.sync", (3, 5), twice)
    fences = deleted("fence.proxy.async", (2, 4, 5, 6), twice)
    assert survivors_of(kernel, calls) == set(barriers | fences | rejoins(1, 2))


def survivors_of(kernel, calls):
    """`calls` gives arguments, each with what the last of them must become."""

    def survives(text):
        """A wrong result does not count as caught: the checks have to see the fault."""
        executable = Executable(ir.Module.parse(text, new_context()))
        for arguments, expected in calls():
            call = kernel._launcher.check_call(arguments, on_gpu=False)
            try:
                executable.run(call, "ABCD"[: len(arguments)], Options())
            except tegula.SimulationError:
                return False
            assert_equal(arguments[-1], expected)
        return True

    module, _ = pipeline.lower(kernel._program.request)
    original = module.operation.get_asm(enable_debug_info=True, use_local_scope=True)
    assert survives(original)
    mutants = dict(mutants_of(original))
    survivors = {name for name, mutant in mutants.items() if survives(mutant)}
    print(f"{len(mutants)} mutants, {len(survivors)} harmless: {', '.join(mutants)}")
    assert any(name.startswith("delete") for name in mutants)
    return survivors
