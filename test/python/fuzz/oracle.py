"""Runs a program's source text with NumPy: block by block, and statement by statement.

The iterations of a parallel loop, or the threads of a block, are the elements of an array.
"""

import ast
import contextlib
import functools
import types

import numpy as np

from fuzz.arguments import Arguments
from fuzz.memory import Place
from fuzz.reference import Language, Parallel
from fuzz.values import Real, UndefinedError, choose, cut

_UPDATES = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.BitXor: np.bitwise_xor,
    "max": np.maximum,
    "min": np.minimum,
    ast.Gt: np.maximum,
    ast.Lt: np.minimum,
}


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class _Keys:
    def __getitem__(self, key):
        return key


@functools.lru_cache(maxsize=1024)
def _compiled(node, as_key):
    if as_key:
        node = ast.Subscript(ast.Name("_keys", ast.Load()), node, ast.Load())
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<oracle>", "eval")


def _same(one, other):
    return ast.dump(one).replace("Store()", "Load()") == ast.dump(other).replace(
        "Store()", "Load()"
    )


@functools.lru_cache(maxsize=1024)
def _as_update(node):
    """Gives `y[i]`, `op` and `x` of `y[i] = op(y[i], x)`, or of `if x > y[i]: y[i] = x`."""
    match node:
        case ast.AugAssign(ast.Subscript() as target, op, value):
            return target, _UPDATES[type(op)], value
        case ast.If(ast.Compare(value, [op], [old]), [ast.Assign([target], new)], []):
            if _same(old, target) and _same(value, new):
                return target, _UPDATES[type(op)], value
            return None
        case ast.Assign([ast.Subscript() as target], ast.BinOp(left, op, right)):
            op = _UPDATES.get(type(op))
        case ast.Assign(
            [ast.Subscript() as target], ast.Call(ast.Attribute(_, name), [left, right])
        ):
            op = _UPDATES.get(name)
        case _:
            return None
    if op and _same(left, target):
        return target, op, right
    return (target, op, left) if op not in (None, np.subtract) and _same(right, target) else None


class _Interpreter:
    def __init__(self, language, names):
        self.language, self.in_parallel = language, False
        self.names = names | {"T": language, "range": language.serial, "_keys": _Keys()}

    def value(self, node, as_key=False):
        return eval(_compiled(node, as_key), self.names)

    def operand(self, node):
        if isinstance(node, ast.Subscript):
            return Place(self.value(node.value), self.value(node.slice, as_key=True))
        return self.value(node)

    def bind(self, target, values):
        names = target.elts if isinstance(target, ast.Tuple) else [target]
        self.names.update(zip((name.id for name in names), values, strict=True))

    def run(self, statements, mask):
        outer, self.language.mask = self.language.mask, mask
        try:
            for statement in statements if mask.any() else ():
                if self.in_parallel and (update := _as_update(statement)):
                    self.update(*update, mask)
                else:
                    getattr(self, f"run_{type(statement).__name__.lower()}")(statement, mask)
        finally:
            self.language.mask = outer

    def run_with(self, node, _):
        launch = node.items[0].context_expr
        self.language.threads = self.value(launch.keywords[0].value)
        grid = [self.value(extent) for extent in launch.args]
        blocks, is_active = np.indices(grid), np.ones(grid, bool)
        match node.body:
            case [ast.If(test, _, [])] if max(grid) > 1000:
                # Most blocks of a long grid do nothing, and asking each in turn is slow.
                self.bind(node.items[0].optional_vars, blocks)
                is_active &= self.value(test)
        for block in blocks[:, is_active].T.tolist():
            self.bind(node.items[0].optional_vars, block)
            self.run(node.body, np.True_)

    def update(self, target, op, value, mask):
        """Iterations may meet in the element, and each counts once."""
        point, values = self.operand(target), self.value(value)
        if isinstance(values, Real) and "int" in point.buffer.dtype:
            # It is the sum that is truncated, so this is no reduction.
            self.store(target, op(point.value(), values), mask)
        elif op is np.subtract:
            point.buffer.update(np.add, point.starts, mask, -values)
        else:
            point.buffer.update(op, point.starts, mask, values)

    def run_expr(self, node, _):
        options = {each.arg: self.value(each.value) for each in node.value.keywords}
        self.value(node.value.func)(*map(self.operand, node.value.args), **options)

    def store(self, target, value, mask):
        if isinstance(target, ast.Name):
            self.names[target.id] = cut(value)
        else:
            point = self.operand(target)
            point.buffer.write(point.starts, mask, value)

    def run_assign(self, node, mask):
        self.store(node.targets[0], self.value(node.value), mask)

    def run_augassign(self, node, mask):
        is_name = isinstance(node.target, ast.Name)
        old = self.names[node.target.id] if is_name else self.operand(node.target).value()
        new = _UPDATES[type(node.op)](old, self.value(node.value))
        self.store(node.target, choose(mask, new, old) if is_name else new, mask)

    def run_if(self, node, mask):
        holds = np.asarray(self.value(node.test), bool)
        if self.in_parallel and isinstance(node.body[0], ast.Continue):
            mask &= ~holds  # In place, and so for the rest of the body.
            return
        self.run(node.body, mask & holds)
        self.run(node.orelse, mask & ~holds)

    def run_for(self, node, mask):
        bounds = self.value(node.iter)
        if isinstance(bounds, Parallel):
            self.bind(node.target, np.indices(bounds, sparse=True))
            self.in_parallel = True
            self.run(node.body, np.ones(bounds, bool))
            self.in_parallel = False
            return
        index, step = 0 if bounds.start is None else bounds.start, bounds.step or 1
        with contextlib.suppress(_Break):
            while (active := mask & np.less(index * step, bounds.stop * step)).any():
                self.bind(node.target, [index])
                with contextlib.suppress(_Continue):
                    self.run(node.body, active)
                index = index + step

    def run_while(self, node, mask):
        with contextlib.suppress(_Break):
            for _ in range(100):
                if not self.value(node.test):
                    return
                with contextlib.suppress(_Continue):
                    self.run(node.body, mask)
            raise UndefinedError("a loop does not end")

    def run_break(self, node, mask):
        raise _Break

    def run_pass(self, node, mask):
        pass

    def run_continue(self, node, mask):
        raise _Continue


@functools.lru_cache(maxsize=1)
def evaluate(source):
    """Makes up a program's arguments, and gives them by name: ints, and buffers after the run."""
    statements = ast.parse(source).body
    constants = {
        node.targets[0].id: ast.literal_eval(node.value)
        for node in statements
        if isinstance(node, ast.Assign)
        and node.targets[0].id.isupper()
        and len(node.targets[0].id) > 1
    }
    sizes, main = constants["SIZES"], statements[-1]
    language = Language(is_real="real floats" in constants.get("FEATURES", ()))
    maker, arguments = Arguments(language, constants), {}
    for parameter in main.args.args:
        name = parameter.arg
        annotations = types.SimpleNamespace(
            Tensor=lambda shape, dtype, name=name: maker.tensor(name, shape, None, dtype),
            StridedTensor=functools.partial(maker.tensor, name),
            int32=sizes.get(name),
            int64=sizes.get(name),
        )
        arguments[name] = eval(_compiled(parameter.annotation, False), sizes | {"T": annotations})
    _Interpreter(language, sizes | arguments).run(main.body, np.True_)
    return arguments
