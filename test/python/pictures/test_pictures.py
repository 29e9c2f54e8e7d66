"""Pictures of layouts and pipelines, and the explanation's tables."""

import pickle
import re
import runpy
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from kernels import matmul
from support import needs_gpu
from tegula._compiler import pipeline
from tegula._compiler.backends.cuda import toolkit
from tegula._compiler.chips import CHIPS
from tegula._drivers import cuda_driver
from tegula._pictures.buffers import allocations_in
from tegula._pictures.kernel import schedules_of
from tegula._pictures.layouts import owners_of
from tegula._simulator.launch import Options, simulate
from tegula._simulator.memory import SHARED_BASE
from tegula._simulator.traffic import Traffic


def texts(picture):
    root = ElementTree.fromstring(picture.svg)
    return [element.text for element in root.iter("{http://www.w3.org/2000/svg}text")]


def allocation(kernel, name):
    module = pipeline.lower(kernel._program.request, keeps_tiles=True)[0]
    return next(each for each in allocations_in(module) if each.name == name)


def gemm(target, K=256, **options):
    program = matmul(64, 64, K, tile=(64, 64, 32), **options)
    switches = {"tegula.disable_extra_stages": True}
    return tegula.compile(program, -1, target=target, pass_configs=switches)


def strided(rows=32):
    @T.prim_func
    def spread(A: T.Tensor(rows), B: T.Tensor(32)):
        with T.Kernel(1, threads=32):
            words = T.alloc_shared(32 * 8, "float32")
            for i in T.Parallel(32):
                words[i * 8] = A[i]
            for i in T.Parallel(32):
                B[i] = words[(31 - i) * 8]

    return tegula.compile(spread, -1, target="sm_80")


def test_an_accumulator_is_drawn_as_the_ptx_manual_lays_it_out():
    kernel = gemm("sm_90a")
    row, column = np.indices((64, 64))
    thread = row // 16 * 32 + row % 8 * 4 + column % 8 // 2
    register = column // 8 * 4 + row % 16 // 8 * 2 + column % 2
    drawn = texts(kernel.draw_layout("acc"))
    cells = [text for text in drawn if re.fullmatch(r"\d+:\d+", text)]
    assert cells == [f"{thread[at]}:{register[at]}" for at in np.ndindex(16, 16)]
    assert [text for text in drawn if text.startswith("warp")] == [f"warp {n}" for n in range(4)]
    np.testing.assert_array_equal(owners_of(allocation(kernel, "acc"))[:2], (thread, register))


def test_a_padded_and_a_broadcast_fragment_have_an_owner_for_each_element():
    @T.prim_func
    def sums(A: T.Tensor((5, 80)), B: T.Tensor(5)):
        with T.Kernel(1, threads=96):
            tile = T.alloc_fragment((5, 80), "float32")
            total = T.alloc_fragment(5, "float32")
            T.copy(A, tile)
            T.reduce_sum(tile, total, dim=1)
            T.copy(total, B)

    kernel = tegula.compile(sums, -1, target="sm_80")
    thread, register, _ = owners_of(allocation(kernel, "tile"))
    assert len(set(zip(thread.flat, register.flat, strict=True))) == 5 * 80
    # The reduction's partial results bear the name too, and are drawn as well.
    drawn = "\n".join(texts(kernel.draw_layout("total")))
    (own,) = [part for part in drawn.split("'total', a ") if part.startswith("fragment of 5xf32")]
    assert len(re.findall(r"(?m)^\d+:\d+$", own)) == 5 and "threads hold each" in own


@pytest.mark.parametrize(("columns", "swizzle"), [(16, 32), (32, 64), (128, 128)])
def test_a_swizzled_tile_is_drawn_where_the_program_puts_its_elements(columns, swizzle):
    @T.prim_func
    def square(A: T.Tensor((64, columns), "float16"), C: T.Tensor((64, 64))):
        with T.Kernel(1):
            tile = T.alloc_shared((64, columns), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            for i in range(64):
                for j in T.Parallel(columns, coalesced_width=1):
                    tile[i, j] = A[i, j] + T.float16(1)
            T.gemm(tile, tile, acc, transpose_B=True, clear_accum=True)
            T.copy(acc, C)

    class Stores(Traffic):
        def record(self, site, span, *_):
            if (site.buffer, site.instruction) == ("'tile'", "store"):
                rows.append(span.offsets - SHARED_BASE)

    rows, kernel = [], tegula.compile(square, -1, target="sm_90a")
    zeros = torch.zeros(64, columns, dtype=torch.float16)
    simulate(kernel._launcher, [zeros], Options(traffic=Stores()))
    tile = allocation(kernel, "tile")
    assert tile.swizzle == swizzle
    np.testing.assert_array_equal(tile.offset + tile.byte_offsets(), rows)


def test_conflicts_are_counted_and_their_elements_framed():
    picture = strided().draw_layout("words")
    drawn = texts(picture)
    verdict = drawn.index("'words', load: bank conflicts, 8 wavefronts where 1 would do")
    assert "B[i] = words[(31 - i) * 8]" in drawn[verdict - 1]
    assert drawn[verdict + 1 : verdict + 5] == ["8"] * 4
    assert picture.svg.count('stroke="#c81e1e"') == 32

    picture = gemm("sm_80").draw_layout("A_tile")
    assert any("ldmatrix: no bank conflicts" in text for text in texts(picture))
    assert "#c81e1e" not in picture.svg


def test_a_kernel_of_dynamic_sizes_needs_arguments_for_its_conflicts():
    kernel = strided(T.dynamic("n"))
    assert "pass the kernel's arguments" in texts(kernel.draw_layout("words"))[-1]
    assert "8 wavefronts" in kernel.draw_layout("words", torch.ones(32)).svg


@pytest.mark.parametrize("chip", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("K", [32 * 5, T.dynamic("K")], ids=["static", "dynamic"])
@pytest.mark.parametrize("stages", [2, 4])
def test_loads_run_ahead_as_far_as_their_channel_allows(chip, K, stages):
    (schedule,) = schedules_of(gemm(chip, K, stages=stages)._program, 6)
    (channel,) = schedule.channels.values()
    assert (channel.buffers, channel.depth) == (["A_tile", "B_tile"], stages)
    count = 5 if isinstance(K, int) else 6
    assert (schedule.horizon is None) == isinstance(K, int)
    assert len(channel.taken) == count
    events = [event for role in schedule.roles for event in role.events + role.gemms]
    gemms = [event for event in events if event.kind == "gemm"]
    assert [event.number for event in gemms] == list(range(count))
    assert channel.loads[stages - 1].start < gemms[0].end
    for number, product in enumerate(gemms):
        assert channel.loads[number].end <= product.start
        assert all(refill.start >= product.end for refill in channel.loads[number + stages :])


def test_a_timeline_names_the_roles_the_stages_and_the_statements():
    hopper, ampere = (texts(gemm(chip).draw_timeline()) for chip in ("sm_90a", "sm_80"))
    assert {"Threads 128 to 159", "producer", "Threads 0 to 127", "tensor cores"} <= set(hopper)
    assert not {"producer", "tensor cores"} & set(ampere)
    for drawn, engine in ((hopper, "TMA"), (ampere, "cp.async")):
        assert f"'A_tile', 'B_tile', by {engine}" in drawn
        assert [x for x in drawn if x.startswith("stage ")] == ["stage 0", "stage 1", "stage 2"]
        assert sum("T.copy(" in text and "_tile)" in text for text in drawn) == 2


def test_what_cannot_be_drawn_is_refused(tmp_path):
    @T.prim_func
    def waits(A: T.Tensor(128)):
        with T.Kernel(1):
            barrier = T.alloc_barrier(128)
            T.mbarrier_arrive(barrier)
            T.mbarrier_wait_parity(barrier, 0)

    kernel = gemm("sm_80")
    kernel.save(tmp_path / "gemm.zip")
    for draw, message in [
        (lambda: kernel.draw_layout("C"), "no fragment or shared buffer 'C'.*'A_tile'"),
        (lambda: kernel.draw_timeline(0), "a positive int"),
        (gemm("cpu").draw_timeline, "the CPU has no layouts or pipelines"),
        (tegula.load(tmp_path / "gemm.zip", "sm_80").draw_timeline, "too little to draw it"),
        (tegula.compile(waits, target="sm_90a").draw_timeline, "barriers or copies of its own"),
    ]:
        with pytest.raises(ValueError, match=message):
            draw()


class Markup(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_users_words_stay_text(tmp_path):
    comment = "</text><script>1 & 2</script>"
    source = tmp_path / "<i>größe\x01.py"
    source.write_text(
        "import tegula.language as T\n"
        "@T.prim_func\n"
        "def größe(A: T.Tensor(64)):\n"
        "    with T.Kernel(1):\n"
        "        höhe = T.alloc_shared(64, 'float32')\n"
        f"        T.copy(A, höhe)  # {comment}\n"
        f"        T.copy(höhe, A)  # {comment}\n",
        encoding="utf-8",
    )
    kernel = tegula.compile(runpy.run_path(str(source))["größe"], target="sm_80")
    for picture in (kernel.draw_layout("höhe"), kernel.draw_timeline()):
        picture.save(tmp_path / "new" / "picture.svg")
        root = ElementTree.parse(tmp_path / "new" / "picture.svg").getroot()
        assert {x.tag.partition("}")[2] for x in root.iter()} == {"svg", "title", "rect", "text"}
        assert any(comment in text and "<i>größe" in text for text in texts(picture))
    markup = Markup(kernel.explain()._repr_html_())
    assert markup.tags <= {"p", "b", "table", "tr", "th", "td", "br"}
    assert comment in markup.text and "<i>größe" in markup.text


def test_a_notebook_shows_pictures_and_tables():
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    kernel = gemm("sm_90a")
    for picture in (kernel.draw_layout("B_tile"), kernel.draw_timeline()):
        assert formatter.format(picture)[0]["image/svg+xml"] == picture.svg
    explanation = kernel.explain()
    shown = formatter.format(explanation)[0]
    assert isinstance(explanation, str) and shown["text/plain"] == explanation
    assert pickle.loads(pickle.dumps(explanation)) == explanation
    (launch,) = kernel._program.compiled.launches
    registers = re.search(r"Used (\d+) registers", kernel._program.compiled.assembler_log)[1]
    fit = re.search(r"occupancy: (\d+ of 64 warps.*)", explanation)[1]
    row = f"{launch['name']}{launch['threads']}{registers}0{launch['shared_bytes']}{fit}"
    assert row in Markup(shown["text/html"]).text


CALCULATOR = r"""
#include <stdio.h>
#include "cuda_occupancy.h"
int main(void) {
  cudaOccDeviceProp device = {.maxThreadsPerBlock = 1024, .regsPerBlock = 65536, .warpSize = 32,
    .regsPerMultiprocessor = 65536, .numSms = 1, .reservedSharedMemPerBlock = 1024};
  cudaOccFuncAttributes function = {.maxThreadsPerBlock = 1024};
  cudaOccDeviceState state = {.carveoutConfig = SHAREDMEM_CARVEOUT_MAX_SHARED};
  cudaOccResult result;
  int kib, threads, shared;
  while (scanf("%d%d%d%d%d%d%d%d", &device.computeMajor, &device.computeMinor,
               &device.maxThreadsPerMultiprocessor, &kib, &threads, &function.numRegs,
               &function.numBlockBarriers, &shared) == 8) {
    device.sharedMemPerMultiprocessor = kib * 1024;
    device.sharedMemPerBlock = device.sharedMemPerBlockOptin = kib * 1024 - 1024;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &function, &state, threads,
                                                shared))
      return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
"""


def test_occupancy_agrees_with_nvidias_calculator(tmp_path):
    include = Path(toolkit.find_ptxas()).resolve().parents[1] / "include"
    if not (include / "cuda_occupancy.h").exists() or not shutil.which("cc"):
        pytest.skip("needs a C compiler and cuda_occupancy.h")
    (tmp_path / "main.c").write_text(CALCULATOR)
    subprocess.run(["cc", f"-I{include}", "main.c", "-o", "main"], cwd=tmp_path, check=True)
    chips = {"sm_80": "8 0 2048 164", "sm_86": "8 6 1536 100", "sm_89": "8 9 1536 100"}
    chips |= {"sm_90a": "9 0 2048 228", "sm_100a": "10 0 2048 228"}
    random, lines, ours = np.random.default_rng(0), [], []
    for chip, facts in list(chips.items()) * 400:
        draws = (int(most ** random.random()) for most in (1024, 240, 16, 99 * 1024))
        threads, registers, barriers, shared = draws
        lines.append(f"{facts} {threads} {registers + 15} {barriers} {shared}")
        ours.append(CHIPS[chip].occupancy(threads, registers + 15, shared, barriers)[0])
    theirs = subprocess.check_output(tmp_path / "main", input="\n".join(lines), text=True)
    assert ours == list(map(int, theirs.split()))


@needs_gpu
def test_occupancy_agrees_with_the_driver():
    kernel = tegula.compile(matmul(256, 256, 256), -1, target="cuda")
    if torch.cuda.get_device_capability() not in ((8, 0), (8, 6), (8, 9), (9, 0), (10, 0)):
        pytest.skip("this GPU runs another chip's PTX")
    a = torch.zeros(256, 256, dtype=torch.float16, device="cuda")
    program, call = kernel._launcher.bind((a, a))
    ((launch, function),) = program._kernels
    with cuda_driver.on_device(call.device):
        query = cuda_driver.api().cuOccupancyMaxActiveBlocksPerMultiprocessor
        blocks = cuda_driver.check(query(function, launch["threads"], launch["shared_bytes"]))
    assert f" in {blocks} block" in kernel.explain()
