"""Random numbers, against Philox's published answers and a model of cuRAND's device functions."""

import itertools
import math

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T

#: Counter, key and result, from the known answers of the Random123 library.
KNOWN = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def philox(counter, key):
    (a, b, c, d), (k, m) = counter, key
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = (
            divmod(x, 2**32) for x in (a * 0xD2511F53, c * 0xCD9E8D57)
        )
        a, b, c, d = high_c ^ b ^ k, low_c, high_a ^ d ^ m, low_a
        k, m = (k + 0x9E3779B9) % 2**32, (m + 0xBB67AE85) % 2**32
    return a, b, c, d


def stream(seed, sequence, offset=0):
    for n in itertools.count(offset):
        counter = divmod(n // 4, 2**32)[::-1] + divmod(sequence, 2**32)[::-1]
        yield philox(counter, divmod(seed % 2**64, 2**32)[::-1])[n % 4]


def words(count, *start):
    return list(itertools.islice(stream(*start), count))


def test_the_model_gives_the_published_answers():
    assert [philox(counter, key) for counter, key, _ in KNOWN] == [row[2] for row in KNOWN]


@pytest.mark.parametrize(("seed", "offset"), [(0, 0), (-5, 2**34 - 3), (2**40 + 7, 6)])
def test_each_thread_draws_its_own_sequence(target, seed, offset):
    @T.prim_func
    def main(seed: T.int64, offset: T.int64, Out: T.Tensor((80, 11), "uint32")):
        with T.Kernel(2, threads=40) as bx:
            T.rng_init(seed, off=offset)
            for n in range(11):
                Out[bx * 40 + T.get_thread_binding(), n] = T.rng_rand()

    expected = [words(11, seed, thread, offset) for thread in range(80)]
    assert target.compile(main, -1)(seed, offset).tolist() == expected


def test_floats_take_the_words_that_curand_takes(target):
    @T.prim_func
    def main(Out: T.Tensor((32, 7), "float64")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            T.rng_init(9, T.int64(tx) << 30, 1)
            Out[tx, 0] = T.rng_rand_float()
            Out[tx, 1] = T.rng_rand_float(bit=64)
            for n in range(2):
                Out[tx, 2 + n] = T.rng_rand_float(dist="normal")
                Out[tx, 4 + n] = T.rng_rand_float(bit=64, dist="normal")
            Out[tx, 6] = T.rng_rand()

    def pair(u, v):
        radius = math.sqrt(-2 * math.log(u))
        return [radius * math.sin(math.tau * v), radius * math.cos(math.tau * v)]

    for thread, row in enumerate(target.compile(main, -1)().tolist()):
        w = words(9, 9, thread << 30, 1)
        single = [float(np.float32((float(np.float32(x)) + 0.5) / 2**32)) for x in w]
        double = [((w[n] ^ w[n + 1] << 21) + 0.5) / 2**53 for n in (4, 6)]
        assert [*row[:2], row[6]] == [single[0], (w[1] + 1) / 2**32, w[8]]
        assert row[2:4] == pytest.approx(pair(*single[2:4]), abs=5e-6)
        assert row[4:6] == pytest.approx(pair(*double), abs=1e-13)


@pytest.mark.parametrize("through_fragment", [False, True])
def test_a_parallel_loop_draws_each_word_once(target, through_fragment):
    @T.prim_func
    def main(Out: T.Tensor((2, 8, 64), "uint32")):
        with T.Kernel(1, threads=64):
            T.rng_init(3)
            tile = T.alloc_fragment((8, 64), "uint32")
            for n in range(2):
                if through_fragment:
                    for i, j in T.Parallel(8, 64):
                        tile[i, j] = T.rng_rand()
                    T.copy(tile, Out[n, :, :])
                else:
                    for i, j in T.Parallel(8, 64):
                        Out[n, i, j] = T.rng_rand()

    drawn = target.compile(main, -1)().flatten().tolist()
    assert sorted(drawn) == sorted(word for thread in range(64) for word in words(16, 3, thread))


@pytest.mark.parametrize("width", [8, 100, 128])
def test_an_element_that_many_threads_hold_has_one_value(target, width):
    @T.prim_func
    def main(Out: T.Tensor((4, width), "uint32")):
        with T.Kernel(1, threads=128):
            T.rng_init(1)
            rows, tile = T.alloc_fragment(4, "uint32"), T.alloc_fragment((4, width), "uint32")
            T.clear(tile)
            for i in T.Parallel(4):
                rows[i] = T.rng_rand()
            for i, j in T.Parallel(4, width):
                tile[i, j] ^= rows[i]
            T.copy(tile, Out)

    rows = target.compile(main, -1)().tolist()
    drawn = {word for row in rows for word in row}
    assert [len(set(row)) for row in rows] == [1] * 4 and len(drawn) == 4
    assert drawn <= {word for thread in range(128) for word in words(4, 1, thread)}


def test_an_iteration_can_start_its_own_sequence(target):
    @T.prim_func
    def main(Out: T.Tensor(300, "uint32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(300):
                T.rng_init(3, i)
                Out[i] = T.rng_rand() ^ T.rng_rand()

    expected = [a ^ b for a, b in (words(2, 3, i) for i in range(300))]
    assert target.compile(main, -1)().tolist() == expected


def test_the_state_outlives_the_branch_that_starts_it(target):
    @T.prim_func
    def main(Out: T.Tensor(6, "int64"), count: T.int32):
        with T.Kernel(6, threads=32) as bx:
            if bx < count:
                T.rng_init(42, 0, bx)
            if bx < count and T.get_thread_binding() == 0:
                Out[bx] = T.rng_rand()

    out = torch.full((6,), -1)
    target.compile(main)(out, 5)
    assert out.tolist() == [*words(5, 42, 0), -1]


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        (T.rng_rand, "needs a T.rng_init"),
        (lambda: T.rng_init(1, generator="curandStateSobol32_t"), "generator is one of"),
    ],
)
def test_refusals(statement, text):
    with pytest.raises(tegula.CompileError, match=text):

        @T.prim_func
        def main(A: T.Tensor(4)):
            with T.Kernel(1):
                T.rng_init(1)
            with T.Kernel(1):
                statement()


XORWOW, MRG = "curandStateXORWOW_t", "curandStateMRG32k3a_t"
STARTS = [(0, 0, 0), (42, 5, 3), (2**40 + 7, 1000, 77), (9, 2**50 + 1, 2**35 + 2)]
#: What the functions of cuRAND 10.4's header give from each start, when compiled for the host:
#: three words, a uniform number of each width, and two normal numbers of each width.
FROM_CURAND = {
    XORWOW: [
        (
            [3179217846, 1883133293, 2319818371],
            [0.517012656, 0.071367583822620595],
            [1.22961378, 0.173870713],
            [-0.997959958636089, 1.696777829946418],
        ),
        (
            [1671910461, 864291736, 2855817703],
            [0.465790808, 0.10529408940987411],
            [0.117292091, 0.375340849],
            [-1.0475580531956004, 0.26693665593940902],
        ),
        (
            [2672057406, 1120030791, 279038964],
            [0.619568884, 0.77360491291651012],
            [0.737334311, 0.475229323],
            [-0.78812011947472638, 2.1727144372516838],
        ),
        (
            [1752711902, 4231764304, 3965185399],
            [0.446121544, 0.1173664996870129],
            [-0.886315823, 0.560481787],
            [-1.105687147761139, -1.2823675549476972],
        ),
    ],
    MRG: [
        (
            [545508615, 1368065476, 584065775],
            [0.309186012, 0.82584686311939604],
            [-0.361584932, -1.69786596],
            [0.9536730391201691, -0.74513276382809546],
        ),
        (
            [50371445, 305594330, 154305114],
            [0.117878728, 0.59407037127779516],
            [0.470949829, -0.0497579165],
            [-1.151423477391843, 0.78668424624024691],
        ),
        (
            [490521883, 821433574, 1528494345],
            [0.89769733, 0.3790693933203591],
            [-0.103434674, -1.66016877],
            [0.13635851896143397, 0.55651898340428829],
        ),
        (
            [674182742, 2932186345, 2584346626],
            [0.828434348, 0.96656461246591163],
            [-1.3449316, -3.0647614],
            [1.1670221644843235, 0.97599033234058996],
        ),
    ],
}


@pytest.mark.parametrize("generator", [XORWOW, MRG])
def test_the_other_generators_give_what_curand_gives(target, generator):
    @T.prim_func
    def main(Starts: T.Tensor((4, 3), "int64"), Out: T.Tensor((4, 9), "float64")):
        with T.Kernel(1, threads=4):
            tx = T.get_thread_binding()
            T.rng_init(Starts[tx, 0], Starts[tx, 1], Starts[tx, 2], generator)
            Out[tx, 0], Out[tx, 1] = T.rng_rand(), T.rng_rand()
            Out[tx, 3], Out[tx, 4] = T.rng_rand_float(32), T.rng_rand_float(64)
            for n, bits in enumerate((32, 32, 64, 64)):
                Out[tx, 5 + n] = T.rng_rand_float(bits, "normal")
            Out[tx, 2] = T.rng_rand()

    rows = target.compile(main, -1)(torch.tensor(STARTS)).tolist()
    for row, (drawn, uniform, singles, doubles) in zip(rows, FROM_CURAND[generator], strict=True):
        assert row[:5] == [*drawn, float(np.float32(uniform[0])), uniform[1]]
        assert row[5:7] == pytest.approx(singles, abs=5e-6)
        assert row[7:] == pytest.approx(doubles, abs=1e-13)


@pytest.mark.parametrize("generator", [XORWOW, MRG])
def test_the_other_generators_work_in_parallel_loops(target, generator):
    @T.prim_func
    def main(Shared: T.Tensor((4, 64), "uint32"), Own: T.Tensor(40, "uint32")):
        with T.Kernel(1, threads=64):
            T.rng_init(0, 0, T.get_thread_binding() % 8, generator)
            rows = T.alloc_fragment(4, "uint32")
            for i in T.Parallel(4):
                rows[i] = T.rng_rand()
            for i, j in T.Parallel(4, 64):
                Shared[i, j] = rows[i]
            for i in T.Parallel(40):
                T.rng_init(0, 0, i % 12, generator)
                Own[i] = T.rng_rand()

    shared, own = (each.tolist() for each in target.compile(main, [0, 1])())
    assert own[:2] == FROM_CURAND[generator][0][0][:2] and own[12:] == own[:-12]
    assert all(row == row[:1] * 64 and row[0] in own for row in shared)
