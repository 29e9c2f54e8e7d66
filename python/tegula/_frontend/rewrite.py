"""Rewrites a function so that its assignments and control flow call `hooks`."""

import ast
from collections.abc import Collection, Iterator
from typing import Any

from tegula._errors import CompileError, SourceLine
from tegula._frontend.effects import HOOKS
from tegula._frontend.jumps import jumps_in, unless, with_flags
from tegula._frontend.sugar import as_branch, as_loop, is_loop
from tegula._frontend.syntax import position_of, replace_children, statements

_SCOPE = f"{HOOKS}.locals()"
_MUTATORS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate"),
}
_BUILTINS = ("min", "max", "int", "float", "bool", "any", "all", "next")
#: The expressions that can give a T.alloc_var itself, and not its value.
_MAY_BE_VARIABLE = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.IfExp, ast.BoolOp)
#: The comparisons of `a` and `b` that a run-time value cannot overload.
_TESTS: dict[type, str] = {
    ast.In: f"{HOOKS}.is_in(a, b)",
    ast.NotIn: f"{HOOKS}.negate({HOOKS}.is_in(a, b))",
    ast.Is: f"{HOOKS}.is_same(a, b)",
    ast.IsNot: f"{HOOKS}.negate({HOOKS}.is_same(a, b))",
}
_UNSUPPORTED = {
    ast.Try: "`try`",
    ast.TryStar: "`try`",
    ast.Match: "`match`",
    ast.Global: "`global`",
    ast.Nonlocal: "`nonlocal`",
    ast.Yield: "`yield`",
    ast.YieldFrom: "`yield`",
    ast.NamedExpr: "`:=`",
}


def _bindings(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Tuple | ast.List | ast.Starred) or not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _bindings(child)


def _assigned(nodes: list[ast.stmt]) -> list[str]:
    """The names that these statements bind or delete."""
    return list(dict.fromkeys(name for node in nodes for name in _bindings(node)))


def _expression(source: str, at: ast.AST, **parts: Any) -> ast.expr:
    (statement,) = statements(source, at, **parts)
    assert isinstance(statement, ast.Expr)
    return statement.value


def _hook(name: str, at: ast.AST, *arguments: str | ast.expr) -> ast.expr:
    """A call of a hook, built without the parser since most names and statements need one."""
    position = position_of(at)
    hook = ast.Attribute(ast.Name(HOOKS, ast.Load(), **position), name, ast.Load(), **position)
    nodes = [ast.Constant(x, **position) if isinstance(x, str) else x for x in arguments]
    return ast.Call(hook, nodes, [], **position)


def _targets(names: list[str]) -> str:
    return f"[{', '.join(names)}]"


def _lend_variables(node: ast.AST, names: Collection[str]) -> ast.AST:
    """For a plain function inside a kernel, which must see the values of its variables."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names:
        return _hook("passed", node, _hook("read", node, node.id, node))
    if not isinstance(node, ast.pattern):
        replace_children(node, lambda child: _lend_variables(child, names))
    return node


class Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, parameters: set[str]) -> None:
        self.file, self.parameters = file, parameters
        self.count = 0
        self.variables: list[str] = []
        self.first_parameter: str | None = None
        #: The statements that bind a loop's targets, which never store to a T.alloc_var.
        self.verbatim: set[ast.AST] = set()

    def function(self, node: ast.FunctionDef) -> list[ast.stmt]:
        self.variables = _assigned(node.body)
        self.first_parameter = next(
            (x.arg for x in (*node.args.posonlyargs, *node.args.args)), None
        )
        return statements(f"_entry_ = {HOOKS}.entered()", node) + self.block(node.body)

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        module = ast.Module(list(body), [])
        self.generic_visit(module)
        return module.body

    def fresh(self, stem: str) -> str:
        self.count += 1
        return f"_{stem}{self.count}_"

    def visit(self, node: ast.AST) -> Any:
        if construct := _UNSUPPORTED.get(type(node)):
            line = SourceLine(self.file, node.lineno)  # type: ignore[attr-defined]
            advice = "move it into a plain Python function, outside the kernel"
            raise CompileError(line.annotate(f"{construct} cannot be used in a kernel; {advice}"))
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return _lend_variables(node, self.variables)
        return node if node in self.verbatim else super().visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        replace_children(node, self.visit)
        return node

    visit_Constant = generic_visit

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load) and node.id in self.variables:
            return _hook("read", node, node.id, node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        # A tensor parameter has this one attribute even before its annotation.
        is_early = node.attr == "dtype" and getattr(node.value, "id", None) in self.parameters
        return node if is_early else self.generic_visit(node)

    def kept(self, node: ast.expr, hook: str = "frozen") -> ast.expr:
        """A value that is used later than it is read, and so must not follow its variable."""
        if isinstance(node, _MAY_BE_VARIABLE):
            return _hook(hook, node, self.visit(node))
        if isinstance(node, ast.Starred):
            node.value = _hook(
                "each", node, _expression(f"{HOOKS}.{hook}", node), self.visit(node.value)
            )
            return node
        return self.visit(node)

    def argument(self, node: ast.expr) -> ast.expr:
        return self.kept(node, "passed")

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.expr:
        is_read = isinstance(node.ctx, ast.Load)
        node.elts = list(map(self.kept if is_read else self.visit, node.elts))
        return node

    visit_Tuple = visit_List

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        node.keys = [key and self.visit(key) for key in node.keys]
        node.values = list(map(self.kept, node.values))
        return node

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        node.generators = list(map(self.visit, node.generators))
        node.elt = self.kept(node.elt)
        return node

    visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        node.generators = list(map(self.visit, node.generators))
        node.key, node.value = self.visit(node.key), self.kept(node.value)
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        node.args.defaults = list(map(self.argument, node.args.defaults))
        node.args.kw_defaults = [x and self.argument(x) for x in node.args.kw_defaults]
        node.body = self.argument(node.body)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value, node.slice = self.visit(node.value), self.kept(node.slice)
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        node.lower, node.upper, node.step = (
            x and self.kept(x) for x in (node.lower, node.upper, node.step)
        )
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        node.left, node.right = self.kept(node.left), self.visit(node.right)
        return node

    def visit_Delete(self, node: ast.Delete) -> ast.stmt:
        node.targets = [
            self.place(target) if isinstance(target, ast.Subscript | ast.Attribute) else target
            for target in node.targets
        ]
        return node

    def bind(self, target: ast.expr, value: ast.expr, at: ast.AST) -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            name = ast.Name(target.id, ast.Store(), **position_of(at))
            call = _hook("assign", at, target.id, value, _hook("locals", at))
            return [ast.Assign([name], call, **position_of(at))]
        if isinstance(target, ast.Tuple | ast.List):
            parts = [self.fresh("part") for _ in target.elts]
            stars = ["*" * isinstance(item, ast.Starred) for item in target.elts]
            pattern = _targets([star + part for star, part in zip(stars, parts, strict=True)])
            result = statements(f"{pattern} = {HOOKS}.unpacked(VALUE)", at, VALUE=value)
            for item, part in zip(target.elts, parts, strict=True):
                inner = item.value if isinstance(item, ast.Starred) else item
                result += self.bind(inner, _expression(part, at), at)
            return result
        return [ast.Assign([self.place(target)], _hook("frozen", at, value), **position_of(at))]

    def place(self, target: Any) -> ast.expr:
        """An item or attribute that is assigned to."""
        target = self.visit(target)
        target.value = _hook("mutated", target, target.value)
        return target

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        if len(node.targets) == 1:
            return self.bind(node.targets[0], self.visit(node.value), node)
        value = self.fresh("value")
        result = statements(f"{value} = {HOOKS}.frozen(VALUE)", node, VALUE=self.visit(node.value))
        for target in node.targets:
            result += self.bind(target, _expression(value, node), node)
        return result

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        node.value = self.visit(node.value)
        if not isinstance(node.target, ast.Name):
            node.target = self.place(node.target)  # type: ignore[assignment]
            return [node]
        target, value = node.target, self.fresh("value")
        node.target = ast.copy_location(ast.Name(value, ast.Store()), node)
        old = self.kept(_expression(target.id, node))
        start = statements(f"{value} = {HOOKS}.receiver(OLD)", node, OLD=old)
        return [*start, node, *self.bind(target, _expression(value, node), node)]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is not None:
            return self.bind(node.target, self.visit(node.value), node)
        name = getattr(node.target, "id", None)
        if name not in self.parameters:
            return statements("pass", node)
        call = f"{name} = {HOOKS}.annotated({name!r}, TYPE)"
        return statements(call, node, TYPE=self.visit(node.annotation))

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        branch, names = self.fresh("if"), _assigned(node.body + node.orelse)
        source = f"""
{branch} = {HOOKS}.Branch(TEST, {names!r}, {_SCOPE})
if {branch}.takes_then: THEN
{_targets(names)} = {branch}.switch({_SCOPE})
if {branch}.takes_else: ELSE
{_targets(names)} = {branch}.finish({_SCOPE})
"""
        sides = {"THEN": self.block(node.body), "ELSE": self.block(node.orelse)}
        return statements(source, node, TEST=self.visit(node.test), **sides)

    def visit_With(self, node: ast.With) -> Any:
        if is_loop(node):
            return self.visit_While(as_loop(node))
        branch = as_branch(node)
        return self.generic_visit(node) if branch is None else self.visit_If(branch)

    def loop(
        self, node: ast.For | ast.While, header: str, bind: list[ast.stmt], **parts: Any
    ) -> Any:
        """`header` opens the Python loop, with LOOP for the `Loop` and BROKE for the flag."""
        loop, broke, skips = self.fresh("loop"), self.fresh("broke"), self.fresh("skips")
        body, orelse = node.body, node.orelse
        if jumps := jumps_in(body):
            body = statements(f"{skips} = False", node) + with_flags(body, broke, skips)
        body = bind + body
        if ast.Break in jumps:
            # A `while` has the flag in its condition.
            body = [unless(broke, body)] if bind else body
            orelse = [unless(broke, orelse)] if orelse else []
        names = _assigned(body)
        refresh = f"{_targets(names)} = {loop}.current({_SCOPE})"
        source = f"""
{broke} = False
{loop} = {HOOKS}.Loop({names!r}, {broke * (ast.Break in jumps)!r})
{header.format(loop=loop, broke=broke, refresh=refresh)}
    {refresh}
    BODY
    {loop}.end_iteration({_SCOPE})
    if {broke} is True: break
{refresh}
ELSE
"""
        return statements(source, node, BODY=self.block(body), ELSE=self.block(orelse), **parts)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        iterable = self.visit(node.iter)
        if isinstance(iterable, ast.Call) and getattr(iterable.func, "id", "") == "range":
            iterable.args.insert(0, iterable.func)
            iterable.func = _expression(f"{HOOKS}.iterable", node)
        item = self.fresh("item")
        bind = statements(f"TARGET = {item}", node, TARGET=node.target)
        self.verbatim.update(bind)
        header = f"for {item} in {{loop}}.iterate(ITERABLE, {_SCOPE}):"
        return self.loop(node, header, bind, ITERABLE=iterable)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        test = f"lambda: {HOOKS}.both({HOOKS}.negate({{broke}}), lambda: TEST)"
        header = (
            f"while {{loop}}.repeats({test}, {_SCOPE}):\n    {{refresh}}\n    {{loop}}.test({test})"
        )
        return self.loop(node, header, [], TEST=self.visit(node.test))

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = self.visit(node.value) if node.value else _expression("None", node)
        source = f"_result_ = VALUE\nif {HOOKS}.returns(_result_, _entry_): return _result_"
        return statements(source, node, VALUE=value)

    def visit_Raise(self, node: ast.Raise) -> list[ast.stmt]:
        self.generic_visit(node)
        return statements(f"if {HOOKS}.raising(_entry_): RAISE", node, RAISE=[node])

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = node.msg or _expression(repr(ast.unparse(node.test)), node)
        source = f"{HOOKS}.asserted(TEST, lambda: MESSAGE)"
        node.test = _expression(source, node, TEST=self.visit(node.test), MESSAGE=message)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        source = f"{HOOKS}.choose(TEST, lambda: THEN, lambda: ELSE)"
        return _expression(source, node, TEST=node.test, THEN=node.body, ELSE=node.orelse)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        hook = "both" if isinstance(node.op, ast.And) else "either"
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _expression(
                f"{HOOKS}.{hook}(FIRST, lambda: REST)", node, FIRST=value, REST=result
            )
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            return _hook("negate", node, node.operand)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        node.left, *node.comparators = map(self.kept, (node.left, *node.comparators))
        if len(node.ops) == 1 and type(node.ops[0]) not in _TESTS:
            return node
        if len(node.ops) == 1:
            test = _TESTS[type(node.ops[0])]
            return _expression(test, node, a=node.left, b=node.comparators[0])
        links, parts = [], {"FIRST": node.left}
        for position, (op, operand) in enumerate(zip(node.ops, node.comparators, strict=True)):
            plain = ast.Compare(ast.Name("a"), [op], [ast.Name("b")])
            test = _TESTS.get(type(op)) or ast.unparse(plain)
            links.append(f"(lambda a, b: {test}, lambda: NEXT{position})")
            parts[f"NEXT{position}"] = operand
        return _expression(f"{HOOKS}.chain(FIRST, {', '.join(links)})", node, **parts)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if getattr(node.func, "id", "") == "super" and not node.args and self.first_parameter:
            # Python cannot find these by itself in the lambdas that the rewriting adds.
            return _expression(f"super(__class__, {self.first_parameter})", node)
        function = node.func = self.visit(node.func)
        node.args = list(map(self.argument, node.args))
        for keyword in node.keywords:
            keyword.value = self.argument(keyword.value)
        is_plain = not node.keywords and not any(isinstance(a, ast.Starred) for a in node.args)
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        if name == "if_then_else" and is_plain and len(node.args) == 3:
            source = f"{HOOKS}.lazily(FUNCTION, TEST, lambda: THEN, lambda: ELSE)"
            parts = dict(zip(("TEST", "THEN", "ELSE"), node.args, strict=True))
            return _expression(source, node, FUNCTION=function, **parts)
        if isinstance(function, ast.Attribute) and name in _MUTATORS:
            function.value = _hook("receiver", node, function.value)
        elif isinstance(function, ast.Attribute) and name == "astype":
            function.value = _hook("convertible", node, function.value)
        elif isinstance(function, ast.Name) and name in _BUILTINS and not node.keywords:
            node.args.insert(0, function)
            node.func = _expression(f"{HOOKS}.builtin", node)
        return node
