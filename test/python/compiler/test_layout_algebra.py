"""The layout algebra and the planner of conversions, against enumeration of every position."""

import collections
import itertools
import math
import random as random_module

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layouts import COPIES, Digits, draw_layout, draw_pair, draw_shape
from tegula._ir.core import native

Method = native.ConversionPlan.Method
ANY = -1

randoms = st.integers(0, 2**32).map(random_module.Random)
quickly = settings(max_examples=60, deadline=None, database=None, derandomize=True)


@st.composite
def layouts(draw):
    random = draw(randoms)
    return draw_layout(random, draw_shape(random, 96), draw(st.sampled_from([1, 4, 6, 8, 12, 16])))


def every_element(shape):
    return set(itertools.product(*map(range, shape)))


def held_by_each_thread(layout):
    return [set(row) - {None} for row in layout.elements()]


@quickly
@given(layouts())
def test_a_layout_answers_as_its_digits_say(digits):
    layout, table, rank = digits.native, digits.table(), len(digits.shape)
    positions = collections.Counter(at for row in table for at in row)
    assert (layout.num_threads, layout.num_registers) == (len(table), len(table[0]))
    assert set(positions.values()) == {layout.num_copies}
    assert set(positions) == every_element([layout.padded_extent(dim) for dim in range(rank)])
    for thread, row in enumerate(table):
        assert [tuple(layout.element_at(thread, reg, rank)) for reg in range(len(row))] == row
        assert [layout.register_of(at) for at in row] == list(range(len(row)))
        assert {at for at in positions if layout.holds(thread, at)} == set(row)


@quickly
@given(randoms)
def test_layouts_are_equal_exactly_when_their_tables_are(random):
    drawn = [draw_layout(random, (4, 2), 4) for _ in range(8)]
    for first, second in itertools.combinations(drawn, 2):
        assert (first.native == second.native) == (first.table() == second.table())
    for digits in drawn:
        assert Digits.of(digits.native, digits.shape).table() == digits.table()


@quickly
@given(layouts(), randoms)
def test_a_layout_covers_a_shape_if_it_counts_through_a_box_around_it(digits, random):
    registers = [
        (dim, radix, weight * random.choice([1, 1, 1, 2]))
        for dim, radix, weight in digits.registers
    ]
    shape = tuple(extent + random.choice([0, 0, 1]) for extent in digits.shape)
    changed = Digits(shape, tuple(registers), digits.threads)
    positions = collections.Counter(at for row in changed.table() for at in row)
    box = every_element([max(axis) + 1 for axis in zip(*positions, strict=True)])
    copies = math.prod(radix for dim, radix, _ in digits.threads if dim == COPIES)
    is_box = positions == dict.fromkeys(box, copies)
    assert changed.native.covers(shape) == (is_box and every_element(shape) <= box)


@quickly
@given(randoms, st.sampled_from([32, 96, 128]), st.sampled_from([1, 2, 4]))
def test_a_blocked_layout_holds_each_element_once_in_runs(random, threads, vector):
    shape = draw_shape(random, 512)
    fast = random.randrange(len(shape))
    layout = Digits.of(native.Layout.blocked(shape, threads, vector, fast), shape)
    held = collections.Counter(at for row in layout.elements() for at in row if at is not None)
    assert held == dict.fromkeys(every_element(shape), 1 if math.prod(shape) > 1 else threads)
    for row in layout.table() if shape[fast] > 1 else []:
        start = row[0][fast]
        assert start % vector == 0
        assert [at[fast] for at in row[:vector]] == list(range(start, start + vector))


def test_a_replicated_layout_gives_every_thread_the_whole_tile_in_order():
    layout = Digits.of(native.Layout.replicated((3, 4), 5), (3, 4))
    assert layout.table() == [sorted(every_element((3, 4)))] * 5


@quickly
@given(layouts(), randoms)
def test_a_projection_holds_the_shadows_of_what_each_thread_held(digits, random):
    rank = len(digits.shape)
    kept = random.sample(range(rank), random.randint(0, rank))
    new_dims = [kept.index(dim) if dim in kept else COPIES for dim in range(rank)]
    projected = Digits.of(digits.native.project(new_dims), [digits.shape[dim] for dim in kept])
    for before, after in zip(digits.table(), projected.table(), strict=True):
        assert sorted(after) == sorted({tuple(at[dim] for dim in kept) for at in before})


@quickly
@given(randoms, st.sampled_from([2, 3, 4]), st.sampled_from([2, 4, 6]))
def test_a_layout_carried_across_a_reshape_moves_no_element(random, rows, columns):
    flat = draw_layout(random, (rows * columns,), random.choice([2, 4, 6]))
    links = [((0, columns, 1), (1, columns, 1)), ((0, rows, columns), (0, rows, 1))]
    carried = flat.native.carry(links, flat.shape, (rows, columns))
    digits = flat.native.registers + flat.native.threads
    is_cut = any(
        dim == 0 and columns % weight == 0 and weight * radix % columns == 0
        for dim, radix, weight in digits
    )
    assert carried is not None or not is_cut
    if carried is not None:
        expected = [{divmod(at, columns) for (at,) in row} for row in held_by_each_thread(flat)]
        assert held_by_each_thread(Digits.of(carried, (rows, columns))) == expected


@quickly
@given(layouts(), randoms, st.sampled_from([2, 4]))
def test_shuffles_join_exactly_the_threads_that_share_a_partial_result(digits, random, lanes):
    dim = random.randrange(len(digits.shape))
    reduced = Digits.of(digits.native.reduced(dim, lanes), digits.shape).table()
    bits, table = digits.native.shuffled_lane_bits(dim, lanes), digits.table()

    def row_of(at):
        return at[:dim] + at[dim + 1 :]

    # Each partial result is made of the terms of one group of lanes, whichever holder is asked.
    terms = {}
    for thread, results in enumerate(reduced):
        group = [other for other in range(len(table)) if (other ^ thread) & ~bits == 0]
        for result in results:
            own = sorted(
                at for other in group for at in table[other] if row_of(at) == row_of(result)
            )
            assert terms.setdefault(result, own) == own
    assert bits < lanes
    assert sorted(itertools.chain(*terms.values())) == sorted(set(itertools.chain(*table)))


def evaluate(function, thread, lanes):
    value = function.constant
    for term in function.terms:
        value ^= (thread << term.shift if term.shift > 0 else thread >> -term.shift) & term.mask
    for lookup in function.lookups:
        mask = lookup.lanes[thread // lanes if len(lookup.lanes) > 1 else 0]
        value ^= (mask >> thread % lanes & 1) << lookup.bit
    return value


@quickly
@given(st.lists(st.integers(ANY, 7), min_size=1, max_size=24))
def test_a_function_of_the_thread_gives_back_its_table(table):
    function = native.ThreadFunction.fit(table, 8)
    for thread, entry in enumerate(table):
        assert entry in (ANY, evaluate(function, thread, 8))


def test_moving_and_flipping_bits_of_the_thread_needs_no_lookup():
    table = [ANY if n % 5 == 0 else (n >> 3 & 3 | (n & 1) << 4) ^ 6 for n in range(96)]
    function = native.ThreadFunction.fit(table, 32)
    assert (function.constant, len(function.terms), function.lookups) == (6, 2, [])


def carry_out(plan, source, lanes):
    """For each thread, what the plan leaves in the registers that it sets."""
    held, functions = source.elements(), plan.functions
    values = [[[row[reg] for reg in word] for row in held] for word in plan.sources]
    tables = [[evaluate(each, n, lanes) for n in range(len(held))] for each in functions]
    for step in plan.steps:
        operand, otherwise, table = (
            values[step.operand],
            values[step.otherwise],
            tables[step.function],
        )
        if step.is_shuffle:
            assert all(0 <= lane < lanes for lane in table)
            values.append([operand[n - n % lanes + lane] for n, lane in enumerate(table)])
        else:
            values.append([(otherwise, operand)[bit][n] for n, bit in enumerate(table)])
    results = [{} for _ in held]
    for result in plan.results:
        for registers, word in zip(results, values[result.value], strict=True):
            registers.update(zip(result.registers, word, strict=True))
    return results


def stays_within(source, dest, threads):
    held, wanted = held_by_each_thread(source), held_by_each_thread(dest)
    groups = [slice(first, first + threads) for first in range(0, len(held), threads)]
    return all(set().union(*wanted[group]) <= set().union(*held[group]) for group in groups)


def plan_for(source, dest, bits=32, lanes=32):
    plan = native.ConversionPlan.of(source.native, dest.native, source.shape, bits, lanes)
    if plan.method != Method.SHARED_MEMORY:
        for wanted, got in zip(dest.elements(), carry_out(plan, source, lanes), strict=True):
            assert all(at is None or got[reg] == at for reg, at in enumerate(wanted))
    return plan


@settings(quickly, max_examples=300)
@given(randoms, st.sampled_from([8, 16, 32, 64]), st.sampled_from([4, 8, 32, 64]))
def test_a_plan_moves_every_element_and_no_further_than_it_must(random, bits, lanes):
    source, dest = draw_pair(random, lanes, most_elements=8 * lanes, most_registers=24)
    plan = plan_for(source, dest, bits, lanes)
    assert plan.crosses_warps == (not stays_within(source, dest, lanes))
    assert all(len(word) * bits <= max(bits, 32) for word in plan.sources)
    if plan.method != Method.SHARED_MEMORY:
        has_shuffles = any(step.is_shuffle for step in plan.steps)
        assert (plan.method == Method.SHUFFLES) == has_shuffles
        assert has_shuffles == (not stays_within(source, dest, 1))


def tile(shape, registers, threads):
    return Digits(shape, tuple(registers), tuple(threads))


ACCUMULATOR = tile((16, 32), [(1, 2, 1), (0, 2, 8), (1, 4, 8)], [(1, 4, 2), (0, 8, 1)])
TF32_OPERAND = tile((16, 32), [(0, 2, 8), (1, 8, 4)], [(1, 4, 1), (0, 8, 1)])
FP8_OPERAND = tile((16, 32), [(1, 4, 1), (0, 2, 8), (1, 2, 16)], [(1, 4, 4), (0, 8, 1)])
BY_COLUMNS = tile((16, 32), [(1, 2, 1), (1, 4, 8), (0, 2, 8)], [(1, 4, 2), (0, 8, 1)])
ROWS = tile((32, 32), [(1, 32, 1)], [(0, 32, 1)])
COLUMNS = tile((32, 32), [(0, 32, 1)], [(1, 32, 1)])
STRIPED, SPREAD = tile((96,), [(0, 3, 32)], [(0, 32, 1)]), tile((96,), [(0, 3, 1)], [(0, 32, 3)])
EVERYWHERE, ONE_EACH = (
    tile((8,), [(0, 8, 1)], [(COPIES, 32, 0)]),
    tile((8,), [], [(COPIES, 4, 0), (0, 8, 1)]),
)


@pytest.mark.parametrize(
    ("source", "dest", "bits", "method", "shuffles", "selects"),
    [
        (ACCUMULATOR, BY_COLUMNS, 32, Method.REGISTERS, 0, 0),
        (EVERYWHERE, ONE_EACH, 32, Method.REGISTERS, 0, 7),
        (ONE_EACH, EVERYWHERE, 32, Method.SHUFFLES, 8, 0),
        # One shuffle for each word, where a plain gather would take two.
        (ACCUMULATOR, TF32_OPERAND, 32, Method.SHUFFLES, 16, 32),
        (ACCUMULATOR, FP8_OPERAND, 8, Method.SHUFFLES, 4, 8),
        # These stay in the warp, but would take too many shuffles and selects.
        (STRIPED, SPREAD, 32, Method.SHARED_MEMORY, 0, 0),
        (ROWS, COLUMNS, 32, Method.SHARED_MEMORY, 0, 0),
    ],
)
def test_what_common_conversions_cost(source, dest, bits, method, shuffles, selects):
    plan = plan_for(source, dest, bits)
    counts = collections.Counter(step.is_shuffle for step in plan.steps)
    assert (plan.method, counts[True], counts[False]) == (method, shuffles, selects)
    assert not plan.crosses_warps
