"""A jitted function follows whatever its trace read, and traces only when that has changed."""

import collections
import contextvars
import dataclasses
import enum
import functools
import gc
import math
import operator
import os
import sys
import types
import weakref

import numpy as np
import pytest
import torch

import tegula
import tegula.language as T
from frontend.harness import Cases
from support import assert_equal, integers

FACTOR, DEFAULTS, WIDTH = 2, {"k": 2}, 4
readers = Cases()


def scaler(read):
    """A jitted function that multiplies by `read()`, and the list of its traces."""
    traces = []

    @tegula.jit(target="cpu")
    def scale(A: T.Tensor(8)):
        B = T.empty(8)
        with T.Kernel(1):
            traces.append(None)
            for i in T.Parallel(8):
                B[i] = A[i] * read()
        return B

    return scale, traces


class Plain:
    k = 2

    def __init__(self, **attributes):
        vars(self).update(attributes)


def k_of(owner):
    return owner.k


# Each of these gives a function that reads 2, and one that changes what it reads.


@readers
def an_attribute_that_hides_that_of_the_class(monkeypatch):
    settings = Plain()
    return lambda: settings.k, lambda k: setattr(settings, "k", k)


@readers
def an_attribute_of_the_class_in_a_helper(monkeypatch):
    settings = Plain()
    return lambda: k_of(settings), lambda k: monkeypatch.setattr(Plain, "k", k)


@readers
def a_slot(monkeypatch):
    class Slotted:
        __slots__ = ("k",)

    settings = Slotted()
    settings.k = 2
    return lambda: k_of(settings), lambda k: setattr(settings, "k", k)


@readers
def an_attribute_that_appears_later(monkeypatch):
    settings = Plain()

    def option(owner):
        return getattr(owner, "late", 2)

    return lambda: option(settings), lambda k: setattr(settings, "late", k)


@readers
def an_attribute_that_is_tried(monkeypatch):
    settings = Plain()

    def option(owner):
        try:
            return owner.late
        except AttributeError:
            return 2

    return lambda: option(settings), lambda k: setattr(settings, "late", k)


@readers
def an_attribute_that_a_getter_names(monkeypatch):
    settings, getter = Plain(rows=2), operator.attrgetter("rows")
    return lambda: getter(settings), lambda k: setattr(settings, "rows", k)


@readers
def fields_that_only_a_comparison_reads(monkeypatch):
    kind = dataclasses.make_dataclass("Sizes", ["rows"])
    settings, choices = kind(2), {2: kind(2), 3: kind(3), 5: kind(5)}

    def read():
        return next(k for k, each in choices.items() if each == settings)

    return read, lambda k: setattr(settings, "rows", k)


@readers
def a_namespace_that_is_printed(monkeypatch):
    settings = types.SimpleNamespace(rows=2)
    return lambda: int(str(settings)[-2]), lambda k: setattr(settings, "rows", k)


@readers
def an_attribute_with_a_computed_name(monkeypatch):
    settings = Plain(block_m=2)
    return lambda: getattr(settings, "block_" + "nm"[1]), lambda k: setattr(settings, "block_m", k)


@readers
def an_overridden_method_and_a_property(monkeypatch):
    class Base:
        def size(self):
            return self.stored

    class Derived(Base):
        stored = property(lambda self: self._k)

        def size(self):
            return super().size()

    settings = Derived()
    settings._k = 2
    return settings.size, lambda k: setattr(settings, "_k", k)


@readers
def a_cached_property_that_is_reset(monkeypatch):
    class Settings(Plain):
        @functools.cached_property
        def size(self):
            return self.k

    settings = Settings()

    def read():
        return settings.size

    def change(k):
        settings.k = k
        del settings.size

    assert read() == 2
    return read, change


@readers
def a_key_read_as_an_attribute(monkeypatch):
    class Settings(dict):
        __getattr__ = dict.__getitem__

    settings = Settings(k=2)

    def read():
        return settings.k

    return read, lambda k: settings.update(k=k)


@readers
def nested_containers(monkeypatch):
    table = collections.ChainMap({"rows": (0, collections.deque([{"k": [2]}]))})
    return lambda: table["rows"][1][0]["k"][0], lambda k: table["rows"][1][0]["k"].insert(0, k)


@readers
def a_row_of_a_large_table(monkeypatch):
    table = {(m, m): {"block": [2]} for m in range(5000)}
    return lambda: table[7, 7]["block"][0], lambda k: table[7, 7].update(block=[k])


@readers
def a_member_of_a_set(monkeypatch):
    sizes = {2}
    return lambda: max(sizes), lambda k: (sizes.clear(), sizes.add(k))


@readers
def a_global_of_another_module(monkeypatch):
    module = types.ModuleType("elsewhere")
    exec("K = 2\ndef inner(): return K\ndef outer(): return inner()", vars(module))
    return lambda: module.outer(), lambda k: setattr(module, "K", k)


@readers
def a_module_that_the_function_imports(monkeypatch):
    module = types.ModuleType("imported_late")
    module.K = 2
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def read():
        from imported_late import K

        return K

    return read, lambda k: setattr(module, "K", k)


@readers
def a_global_with_a_computed_name(monkeypatch):
    return lambda: globals()["factor".upper()], lambda k: monkeypatch.setitem(
        globals(), "FACTOR", k
    )


@readers
def a_global_behind_a_macro_and_a_partial(monkeypatch):
    @T.macro
    def times(x):
        return x * FACTOR

    return functools.partial(times, 1), lambda k: monkeypatch.setitem(globals(), "FACTOR", k)


@readers
def a_default_of_a_helper(monkeypatch):
    def read(*, k=2):
        return k

    return read, lambda k: read.__kwdefaults__.update(k=k)


@readers
def an_object_compared_by_identity(monkeypatch):
    first, second = Plain(), Plain()
    chosen = [Plain()]

    def read():
        return 3 if chosen[0] is first else 5 if chosen[0] is second else 2

    return read, lambda k: chosen.insert(0, {3: first, 5: second}.get(k, Plain()))


@readers
def a_member_of_an_enum(monkeypatch):
    sizes = enum.Enum("Sizes", {"TWO": 2, "THREE": 3, "FIVE": 5})
    settings = Plain(size=sizes.TWO)
    return lambda: settings.size.value, lambda k: setattr(settings, "size", sizes(k))


@readers
def a_view_of_an_array(monkeypatch):
    table = np.full((3, 3), 2.0)
    column = table[:, 1]
    return lambda: column[2], table.fill


@readers
def a_tensor_written_behind_autograds_back(monkeypatch):
    module = torch.nn.Module()
    module.gain = torch.nn.Parameter(torch.tensor(2.0))

    def read():
        return module.gain.item()

    return read, module.gain.data.fill_


@readers
def a_transposed_tensor_in_a_helper(monkeypatch):
    table = torch.full([2, 3], 2.0)

    def corner(matrix):
        return matrix.T[0, 0].item()

    return lambda: corner(table), table.fill_


@readers
def a_large_tensor(monkeypatch):
    table = torch.full([2**15], 2.0)
    return lambda: table[7].item(), table.fill_


@readers
def the_shape_of_a_buffer_of_a_submodule(monkeypatch):
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(2))

    def width(norm):
        return norm.running_mean.shape[0]

    def read():
        return width(module[0])

    return read, lambda k: setattr(module[0], "running_mean", torch.zeros(k))


@readers
def an_environment_variable(monkeypatch):
    def read():
        return int(os.getenv("TEGULA_TEST_K", "2"))

    return read, lambda k: monkeypatch.setenv("TEGULA_TEST_K", str(k))


@readers
def an_environment_variable_with_a_computed_name(monkeypatch):
    name = "TEGULA_TEST_K"
    return lambda: int(os.environ.get(name, 2)), lambda k: monkeypatch.setenv(name, str(k))


@readers
def a_context_variable(monkeypatch):
    variable = contextvars.ContextVar("k", default=2)
    return variable.get, variable.set


@pytest.mark.parametrize("make", readers.params)
def test_a_change_gives_a_new_kernel_and_nothing_else_does(make, monkeypatch):
    read, change = make(monkeypatch)
    (scale, traces), a = scaler(read), integers(8)
    for count, k in enumerate((2, 3, 5), 1):
        for _ in range(3):
            assert_equal(scale(a), a * k)
        assert len(traces) == count
        change({2: 3, 3: 5, 5: 2}[k])


def test_a_setting_of_torch():
    def read():
        return 3 if torch.is_grad_enabled() else 2

    (scale, traces), a = scaler(read), integers(8)
    for is_enabled in (True, False, True, False):
        with torch.set_grad_enabled(is_enabled):
            assert_equal(scale(a), a * (2 + is_enabled))
    assert len(traces) == 2


def test_what_the_function_does_not_read_may_change():
    class Layer(torch.nn.Linear):
        def __init__(self):
            super().__init__(3, 2)
            self.steps, self.table = 0, {"k": 1, "loss": 0.0}

        def factor(self):
            return rows_of(self) * self.table["k"]

    def rows_of(layer):
        return layer.weight.shape[0]

    def read():
        return layer.factor() * options["k"]

    layer, options, a = Layer(), {"k": 1, "loss": 0.0}, integers(8)
    scale, traces = scaler(read)
    for step in range(3):
        layer.steps = options["loss"] = layer.table["loss"] = step
        layer.weight = torch.nn.Parameter(torch.randn(2, 3))
        assert_equal(scale(a), a * 2)
    assert len(traces) == 1


def test_an_object_may_keep_tiles_and_values_while_it_is_traced():
    class Stage:
        def load(self, A):
            self.tile = T.alloc_shared(8, "float32")
            T.copy(A, self.tile)

        def twice(self, i):
            self.element = self.tile[i]
            return self.element + self.element

        @tegula.jit(target="cpu")
        def run(self, A: T.Tensor(8)):
            with T.Kernel(1):
                traces.append(None)
                self.load(A)
                for i in range(8):
                    A[i] = self.twice(i)

    stage, traces, counts = Stage(), [], []
    for _ in range(4):
        a = integers(8)
        expected = a * 2
        stage.run(a)
        assert_equal(a, expected)
        counts.append(len(traces))
    assert counts[1] == counts[3]


def test_a_change_that_leaves_the_program_as_it_was_keeps_the_kernel():
    sizes = [2, 3]
    scale, traces = scaler(lambda: min(sizes))
    kernel = scale.compile()
    sizes.append(4)
    assert scale.compile() is kernel
    assert len(traces) == 2


def taking_arguments():
    traces = []

    @tegula.jit(target="cpu")
    def apply(A: T.Tensor(8), read, settings=DEFAULTS):
        B = T.empty(8)
        with T.Kernel(1):
            traces.append(None)
            k = read(settings)
            for i in T.Parallel(8):
                B[i] = A[i] * k
        return B

    return apply, traces


@dataclasses.dataclass(frozen=True)
class Fields:
    block: int = 4


class BeyondFields(Fields):
    def __init__(self, k):
        object.__setattr__(self, "k", k)


@pytest.mark.parametrize("make", [lambda k: Plain(k=k), BeyondFields])
def test_equal_objects_share_a_kernel_and_are_not_kept_alive(make):
    (apply, traces), a = taking_arguments(), integers(8)
    for k in (2, 3, 2, 3, 3):
        settings = make(k)
        assert_equal(apply(a, lambda given: given.k, settings), a * k)
        assert apply(a.numpy(), k_of, settings=settings).tolist() == (a * k).tolist()
    assert len(traces) == 4
    reference = weakref.ref(settings)
    del settings
    gc.collect()
    assert reference() is None


def test_a_default_and_the_global_of_a_helper_that_is_passed(monkeypatch):
    def read(settings):
        return settings["k"] * FACTOR

    apply, a = taking_arguments()[0], integers(8)
    for k, factor in [(2, 2), (3, 2), (3, 5), (2, 2)]:
        monkeypatch.setitem(DEFAULTS, "k", k)
        monkeypatch.setitem(globals(), "FACTOR", factor)
        assert_equal(apply(a, read), a * k * factor)


@pytest.mark.parametrize(
    "kind", [float, np.float32, np.float64, T.float32, lambda x: np.array(x)[()]]
)
def test_minus_zero_is_not_zero(kind):
    apply, a = taking_arguments()[0], torch.ones(8)
    for zero in (0.0, -0.0, 0.0):
        for read, settings in [(k_of, Plain(k=kind(zero))), (lambda x: x, kind(zero))]:
            assert apply(a, read, settings).signbit().tolist() == [math.copysign(1, zero) < 0] * 8


def test_a_function_that_changes_its_argument_is_judged_by_the_state_before():
    def halved(settings):
        settings.k //= 2
        return settings.k

    apply, a = taking_arguments()[0], integers(8)
    for k in (8, 4, 8):
        assert_equal(apply(a, halved, Plain(k=k)), a * (k // 2))


def test_a_global_that_only_an_annotation_reads(monkeypatch):
    @tegula.jit(target="cpu")
    def clear(A):
        A: T.Tensor(WIDTH)
        with T.Kernel(1):
            T.clear(A)

    for width in (4, 6):
        monkeypatch.setitem(globals(), "WIDTH", width)
        a = torch.ones(width)
        clear(a)
        assert not a.any()


def test_state_that_is_too_big_to_check_is_traced_each_time():
    table = np.full(2**18, 2.0)
    (scale, traces), a = scaler(lambda: table[-1]), integers(8)
    kernel = scale.compile()
    assert scale.compile() is kernel
    table[-1] = 3
    assert_equal(scale(a), a * 3)
    assert len(traces) == 3


def test_wrappers_follow_the_function():
    settings = Plain(k=2)

    @tegula.jit(target="cpu")
    def scale(A: T.Tensor(8), block=4):
        assert block <= settings.k
        B = T.empty(8)
        with T.Kernel(8 // block) as bx:
            for i in T.Parallel(block):
                B[bx * block + i] = A[bx * block + i] * settings.k
        return B

    custom = tegula.custom_op("guards::scale", scale, block=2)
    tuned = tegula.autotune(lambda: [{"block": settings.k}], warmup=0, rep=1, progress=False)(scale)
    a = integers(8)
    for settings.k in (8, 2):
        assert_equal(custom(a), a * settings.k)
        assert_equal(tuned(a), a * settings.k)
        assert tuned.tune(a).config == {"block": settings.k}
