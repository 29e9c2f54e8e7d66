"""Each function here runs both as plain Python and in a kernel, and the two must agree."""

import itertools

import numpy as np
import pytest
import torch

from frontend.harness import Cases, check_like_python

integer, real = Cases(), Cases()


@integer
def branches(a, b):
    if a > b:
        x = a - b
    elif a == b:
        x = 100
    elif a < 0:
        x = 200
        if b > 3:
            x += b
    else:
        x = b
    return x


@integer
def clamp_to_a_literal(a, b):
    if a > 4:
        a = 4
    return a * 10 + b


@integer
def boolean_operators_give_an_operand(a, b):
    return (a and b) + 10 * (a or b) + 100 * (not a) + 1000 * (a > 0 and b > 0 or not b > -2)  # noqa: RUF021


@integer
def static_sides_are_not_evaluated(a, b):
    empty = []
    return (empty and empty[0] or a) + (empty[0] if empty else b)  # noqa: RUF021


@integer
def chained_comparisons(a, b):
    return (0 <= a < b <= 5) + 2 * (a == b != 3) + 4 * (1 < 2 < a) + 8 * (2 < 1 < a)


@integer
def conditional_expressions(a, b):
    return a // b if b else -1 if a < 0 else 1


@integer
def membership(a, b):
    table = {1: 0, 5: 0}
    found = (a in (1, 2, b)) + 2 * (a not in {0, 3}) + 4 * (b in table) + 8 * (3 in [a, b])
    return found + 16 * (a in range(2, 5)) + 32 * (b in range(0, 7, 3)) + 64 * (a in [][:])


@integer
def identity(a, b):
    flag = a > b
    same = (flag is True) + 2 * (flag is not False) + 4 * (flag is (b < 2))
    return (
        same + 8 * (a is None) + 16 * (a is True) + 32 * (a is a) + 64 * (False is flag is (a < 0))
    )


@integer
def builtin_functions(a, b):
    return (
        min(a, b, 3) + 10 * max([a, b]) + abs(a) + int(b / 2) + bool(a) + sum((a, b)) + min(*(a, 1))
    )


@integer
def more_builtin_functions(a, b):
    quotient, rest = divmod(a, 3)
    tests = any(x > 5 for x in (a, b)) + 2 * all([a, b, 1]) + 4 * any([a, 1]) + 8 * all([])
    return quotient + 10 * rest + 100 * round(b / 2) + 1000 * tests + divmod(9, b + 4)[1] + np.True_


@integer
def ranges_at_the_ends_of_int32(a, b):
    count = 0
    for _ in range(2**31 - 9 + a, 2**31 - 1, 5):
        count += 1
    for _ in range(a - 2**31 + 3, 2**31 - 8 + b, 2**30):
        count += 10
    for _ in range(a - 2**31 + 3, 2**31 - 8 + b, -1):
        count += 100
    return count


@integer
def values_carried_round_a_loop(a, b):
    x, y = 0, 1
    for _ in range(a):
        x, y = y, x + y + b
    return x


@integer
def count_down(a, b):
    total = 0
    for i in range(a, b, -1):
        total = total * 2 + i
    for i in range(5, -2, -3):
        total += i * b
    return total


@integer
def run_time_step(a, b):
    total = 0
    if b != 0:
        for i in range(2, a, b):
            total = total * 3 + i
    return total


@integer
def bounds_are_read_once(a, b):
    total = 0
    for i in range(a):
        a += 1
        i *= b
        total += i
    return total + a


@integer
def index_after_its_loop(a, b):
    i = -9
    for i in range(a):
        if i == b:
            break
    return i


@integer
def index_names_are_reused(a, b):
    total = 0
    for i in range(a):
        total += i
    for k in range(b):
        for i in range(k):
            total += i * k
    if a > b:
        for i in range(3):
            total += i
    return total


@integer
def temporaries_are_reused(a, b):
    t = [a, b]
    total = t[0]
    for k in range(b):
        t = (k, a)
        total += t[0] * t[1]
    return total


@integer
def break_and_continue(a, b):
    total = 0
    for i in range(8):
        if i == a:
            continue
        step = i + 1
        if i > 2:
            if i == b:
                break
            total += 100
        total += step
    return total


@integer
def break_leaves_one_loop(a, b):
    total = 0
    for i in range(4):
        for j in range(4):
            if j == a:
                break
            total += i + j
        else:
            total += 1000
            continue
        if i == b:
            break
    else:
        total = -total
    return total


@integer
def unconditional_break(a, b):
    for i in range(a, b):
        a = 50 + i
        break
    while b > 0:
        b = -b
        break
    return a + b


@integer
def while_loop(a, b):
    steps = 0
    while a > 1 and steps < b + 5:
        a = a // 2 if a % 2 == 0 else 3 * a + 1
        steps += 1
    return steps * 100 + a


@integer
def while_true(a, b):
    count = 0
    while True:
        count += 1
        if count == b:
            continue
        if count >= a:
            break
    return count


@integer
def while_else(a, b):
    while a > 0:
        if a == b:
            break
        a -= 2
    else:
        a = 77
    return a


@integer
def static_while_is_unrolled(a, b):
    weights, k = [3, 5, 7], 0
    while k < len(weights):
        a = a * weights[k] + b
        k += 1
    return a


@integer
def python_iterables_are_unrolled(a, b):
    terms = []
    for k, (weight, x) in enumerate(zip([2, 3, 5], (a, b, a), strict=True)):
        terms.append(weight * x + [7, 8, 9][k])
    for i, j in itertools.product(range(2), reversed(range(2))):
        terms[i] += j
    return sum(term * term for term in terms)


@integer
def break_from_an_unrolled_loop(a, b):
    total = 0
    for x in [1, 4, 6, 7]:
        if x == a:
            continue
        if x >= b:
            break
        total += x
    return total * 10 + x


@integer
def unpacking(a, b):
    first, *rest, (c, d) = a, b, 3, (b, a)
    x = y = first + rest[0]
    y += 1
    return x * y + c - 2 * d + rest[1]


@integer
def closures_and_comprehensions(a, b):
    def twice(x):
        return 2 * x

    pick = lambda x: x if x > b else b  # noqa: E731
    return sum([pick(twice(a) + k) if a else k for k in range(3)])


@integer
def containers_made_in_a_loop(a, b):
    total = 0
    for i in range(a):
        seen, parts = set(), {"i": i}
        seen.add(2)
        parts["b"] = b
        total += parts["i"] * parts["b"] + len(seen)
    return total


@integer
def flags(a, b):
    found = False
    for i in range(a):
        found = found or i * i == b
    return found


@integer
def long_unrolled_chains(a, b):
    for _ in [None] * 60:
        a = a + a - a + b
    return a


@integer
def powers_and_shifts(a, b):
    return a**9 + b**0 + (a << 3) + (a >> 1) + (1 << abs(b)) + (a >> 40) + ~b


@real
def an_int_grows_into_a_float(a, b):
    x = y = 0
    for _ in range(a):
        y = x
        x = x + b / 4
    return x + y


@real
def an_int_meets_a_float(a, b):
    x = 1
    if a > b:
        x = 0.5
    return x * float(a)


@real
def float_division(a, b):
    return (a / 2) // 0.75 + (a / 2) % -0.75 + (b / 4) ** 2


@pytest.mark.parametrize("function", integer.params)
def test_integers(target, function):
    check_like_python(target, function)


@pytest.mark.parametrize("function", real.params)
def test_floats(target, function):
    check_like_python(target, function, torch.float32)
