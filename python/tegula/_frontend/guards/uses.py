"""What a function's source does with each name, whichever of its branches runs."""

from __future__ import annotations

import ast
import collections
import dataclasses
import dis
import functools
import re
import types
from typing import Any

from tegula._frontend import source
from tegula._frontend.syntax import children_of

#: These reach attributes whose names do not stand in the source.
_READS_ANY_ATTRIBUTE = {
    *("getattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__", "eval", "exec"),
    *("setattr", "delattr", "__setattr__"),
    *("asdict", "astuple", "attrgetter", "methodcaller", "getmembers"),
}
#: These are known to read only a part of their argument.
_BUILTINS = ("getattr", "hasattr", "isinstance", "len")
_READS_ANY_VARIABLE = {"globals", "locals", "eval", "exec"}


@dataclasses.dataclass(eq=False)
class Use:
    """What is done with one value. With nothing set, only its identity is looked at.

    `x[k]` and `k in x` count as calls of `__getitem__` and `__contains__`.
    """

    attributes: dict[str, Use] = dataclasses.field(default_factory=dict)
    #: The uses of the results of its calls, by their constant arguments.
    calls: dict[tuple[Any, ...], Use] = dataclasses.field(default_factory=dict)
    #: The uses of the local variables that it is assigned to.
    aliases: list[Use] = dataclasses.field(default_factory=list)
    #: Whether it is called with arguments that are not constants.
    is_called: bool = False
    #: Whether it goes where it cannot be followed, such as into a call or an operator.
    escapes: bool = False
    #: False if it is only ever the target of `+=` and the like, as a counter is.
    is_read: bool = False


ESCAPED = Use(escapes=True, is_read=True)


@dataclasses.dataclass(eq=False)
class Uses:
    """Those of one function and of the functions inside it. Equal names share an entry."""

    names: dict[str, Use] = dataclasses.field(default_factory=lambda: collections.defaultdict(Use))
    globals: list[str] = dataclasses.field(default_factory=list)
    #: The attributes that it assigns, and the names that it declares `global` or `nonlocal`.
    assigned: set[str] = dataclasses.field(default_factory=set)
    #: Each imported module's name, with the dots of a relative one.
    imports: list[tuple[str, Use]] = dataclasses.field(default_factory=list)
    #: Every attribute that it reads, of whatever object.
    attributes: dict[Use, str] = dataclasses.field(default_factory=dict)
    #: The attributes that it looks for with `getattr`, `hasattr` or `try`, which may appear later.
    optional: set[str] = dataclasses.field(default_factory=set)
    reads_any_attribute: bool = False
    reads_any_variable: bool = False

    def of(self, name: str) -> Use | None:
        return ESCAPED if self.reads_any_variable else self.names.get(name)


def _constants(nodes: list[ast.expr]) -> tuple[Any, ...] | None:
    values = tuple(node.value for node in nodes if isinstance(node, ast.Constant))
    return values if len(values) == len(nodes) else None


class _Analysis:
    def __init__(self, code: types.CodeType, redefined: frozenset[str]) -> None:
        self.uses, self._first_parameter = Uses(), next(iter(code.co_varnames), "")
        self._variables, self._redefined = _variables(code), redefined
        #: The names whose assignments other functions can see.
        self._shared: set[str] = set()
        self._class_depth = self._try_depth = 0

    def escape(self, node: ast.AST) -> None:
        self._follow(node).escapes = True

    def _follow(self, node: ast.AST, is_read: bool = True) -> Use:
        """The use of an expression's value."""
        method = getattr(self, f"_on_{node.__class__.__name__}", self._on_other)
        use = method(node) or Use()
        use.is_read |= is_read
        return use

    def _on_other(self, node: ast.AST) -> None:
        for child in children_of(node):
            self.escape(child)

    def _note(self, name: str) -> None:
        self.uses.reads_any_attribute |= name in _READS_ANY_ATTRIBUTE

    def _attribute(self, owner: ast.AST, name: str) -> Use:
        return self._follow(owner).attributes.setdefault(name, Use())

    def _named_attribute(self, owner: ast.AST, name: str) -> Use:
        use = self._attribute(owner, name)
        self.uses.attributes[use] = name
        self._note(name)
        if self._try_depth:
            self.uses.optional.add(name)
        return use

    def _call(self, callee: Use, arguments: list[ast.expr]) -> Use:
        callee.is_read = True
        if (constants := _constants(arguments)) is not None:
            return callee.calls.setdefault(constants, Use())
        callee.is_called = True
        for argument in arguments:
            self.escape(argument)
        return Use()

    def _on_Name(self, node: ast.Name) -> Use | None:
        if not isinstance(node.ctx, ast.Load):
            return None
        self._note(node.id)
        self.uses.reads_any_variable |= node.id in _READS_ANY_VARIABLE
        if node.id == "super":
            self.escape(ast.Name(self._first_parameter, ast.Load()))
        return self.uses.names[node.id]

    def _on_Attribute(self, node: ast.Attribute) -> Use | None:
        if isinstance(node.ctx, ast.Load):
            return self._named_attribute(node.value, node.attr)
        self.uses.assigned.add(node.attr)
        self._follow(node.value)
        return None

    def _on_Subscript(self, node: ast.Subscript) -> Use:
        if isinstance(node.ctx, ast.Load):
            return self._call(self._attribute(node.value, "__getitem__"), [node.slice])
        return self._call(self._attribute(node.value, "__setitem__"), [node.slice, ast.Tuple([])])

    def _on_Call(self, node: ast.Call) -> Use:
        name = getattr(node.func, "id", "")
        if name in self._variables or name in self._redefined:
            name = ""
        match node.args:
            case [owner, ast.Constant(str(attribute)), *rest] if name in ("getattr", "hasattr"):
                self._on_other(ast.Tuple(rest))
                self.uses.optional.add(attribute)
                return self._named_attribute(owner, attribute)
            case [owner, kinds] if name == "isinstance":
                self._follow(owner)
                self.escape(kinds)
                return Use()
            case [owner] if name == "len":
                return self._call(self._attribute(owner, "__len__"), [])
            case [] if name == "vars":
                self.uses.reads_any_variable = True
        keywords = [ast.Starred(keyword.value) for keyword in node.keywords]
        return self._call(self._follow(node.func), [*node.args, *keywords])

    def _on_Expr(self, node: ast.Expr) -> None:
        match node.value:
            case ast.Call(ast.Name("next"), [counter]):
                self._follow(counter, is_read=False)
            case _:
                self._follow(node.value)

    def _on_Compare(self, node: ast.Compare) -> None:
        match node.ops:
            case [ast.Is() | ast.IsNot()]:
                self._follow(node.left)
                self._follow(node.comparators[0])
            case [ast.In() | ast.NotIn()]:
                self._call(self._attribute(node.comparators[0], "__contains__"), [node.left])
            case _:
                self._on_other(node)

    def _on_Assign(self, node: ast.Assign) -> None:
        match node.targets:
            case [ast.Name(name)] if name not in self._shared and not self._class_depth:
                self._follow(node.value).aliases.append(self.uses.names[name])
            case _:
                self._on_other(node)

    def _on_AugAssign(self, node: ast.AugAssign) -> None:
        match node.target:
            case ast.Name(name):
                self._follow(ast.Name(name, ast.Load()), is_read=False)
            case ast.Attribute(owner, name):
                self._named_attribute(owner, name)
        self.escape(node.target)
        self.escape(node.value)

    def _on_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self._shared.update(node.names)
        self.uses.assigned.update(node.names)

    _on_Nonlocal = _on_Global

    def _on_ClassDef(self, node: ast.ClassDef) -> None:
        self._class_depth += 1
        self._on_other(node)
        self._class_depth -= 1

    def _on_Try(self, node: ast.Try) -> None:
        self._try_depth += 1
        self._on_other(node)
        self._try_depth -= 1

    def _on_MatchClass(self, node: ast.MatchClass) -> None:
        self.uses.reads_any_attribute = True
        self._on_other(node)

    def _on_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            self.uses.imports.append((module, self.uses.names[alias.asname or module]))

    def _on_ImportFrom(self, node: ast.ImportFrom) -> None:
        attributes = {
            alias.name: Use(aliases=[self.uses.names[alias.asname or alias.name]], is_read=True)
            for alias in node.names
        }
        module = "." * node.level + (node.module or "")
        self.uses.imports.append((module, Use(attributes, is_read=True)))


def _operands(code: types.CodeType, *operations: str) -> set[str]:
    steps = (step for each in source.nested_code(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname in operations}


def _variables(code: types.CodeType) -> set[str]:
    return {
        name
        for each in source.nested_code(code)
        for name in (*each.co_varnames, *each.co_cellvars, *each.co_freevars)
    }


def _names(code: types.CodeType) -> set[str]:
    return {name for each in source.nested_code(code) for name in each.co_names}


def _formats_attributes(code: types.CodeType) -> bool:
    """As `"{0.size}".format(settings)` does."""
    texts = (x for each in source.nested_code(code) for x in each.co_consts if type(x) is str)
    return "format" in _names(code) and any(re.search(r"\{\w*\.\w", text) for text in texts)


def _without_source(code: types.CodeType) -> Uses:
    """For a lambda or generated code: whatever it names may be used in any way."""
    names = _names(code)
    uses = Uses(dict.fromkeys(sorted(names | _variables(code)), ESCAPED))
    uses.globals = sorted(_operands(code, "LOAD_GLOBAL", "LOAD_NAME"))
    uses.assigned = _operands(code, "STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")
    uses.imports = [(name, ESCAPED) for name in sorted(_operands(code, "IMPORT_NAME"))]
    attributes = _operands(code, "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
    uses.attributes = {dataclasses.replace(ESCAPED): name for name in sorted(attributes)}
    uses.reads_any_attribute = bool(names & _READS_ANY_ATTRIBUTE) or _formats_attributes(code)
    uses.reads_any_variable = not _READS_ANY_VARIABLE.isdisjoint(uses.globals)
    return uses


@functools.lru_cache(maxsize=1024)
def _analyse(
    code: types.CodeType, definition: ast.FunctionDef | None, redefined: frozenset[str]
) -> Uses:
    if definition is None:
        return _without_source(code)
    analysis = _Analysis(code, redefined)
    try:
        for statement in definition.body:
            analysis.escape(statement)
    except RecursionError:
        return _without_source(code)
    uses, variables = analysis.uses, _variables(code)
    uses.reads_any_attribute |= _formats_attributes(code)
    # An annotation's names are missing from the bytecode, but a kernel evaluates them.
    if variables & _names(code):
        variables -= _operands(code, "LOAD_GLOBAL", "LOAD_NAME")
    uses.globals = [name for name in uses.names if name not in variables]
    return uses


def uses_of(function: types.FunctionType) -> Uses:
    """The result is shared, and must not be changed."""
    redefined = frozenset(name for name in _BUILTINS if name in function.__globals__)
    return _analyse(function.__code__, source.find_definition(function), redefined)
