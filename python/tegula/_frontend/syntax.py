"""Reads and builds syntax trees. Even a cached kernel waits for this, so it walks few nodes."""

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

#: The fields that hold statements, or clauses of them.
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")
#: The fields that hold only names, numbers, operators and the like.
_LEAVES = ("ctx", "op", "ops", "id", "attr", "arg", "name", "kind", "type_comment", "conversion")
#: Where a node keeps the name that Python mangles if it is private.
_NAMES: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
_NAMES |= {
    ast.FunctionDef: "name",
    ast.ClassDef: "name",
    ast.Global: "names",
    ast.Nonlocal: "names",
}


def statements_within(node: ast.AST, skipping: type | tuple[()] = ()) -> Iterator[ast.AST]:
    """At any depth, but for those of the type `skipping` and all that they hold."""
    for field in _BLOCKS:
        for statement in getattr(node, field, ()):
            if not isinstance(statement, skipping):
                yield statement
                yield from statements_within(statement, skipping)


@functools.cache
def _branches_of(kind: Any) -> tuple[str, ...]:
    return () if kind is ast.Constant else tuple(x for x in kind._fields if x not in _LEAVES)


def children_of(node: Any) -> Iterator[ast.AST]:
    for field in _branches_of(node.__class__):
        value = getattr(node, field, None)
        for child in value if isinstance(value, list) else (value,):
            if isinstance(child, ast.AST):
                yield child


def replace_children(node: Any, replace: Callable[[ast.AST], Any]) -> None:
    """In a list, a node may be replaced by a list of them."""
    for field in _branches_of(node.__class__):
        old = getattr(node, field, None)
        if isinstance(old, ast.AST):
            setattr(node, field, replace(old))
        elif old and isinstance(old, list):
            items: list[Any] = []
            for item in old:
                new = replace(item) if isinstance(item, ast.AST) else item
                items += new if isinstance(new, list) else [new]
            old[:] = items


def position_of(node: Any) -> dict[str, Any]:
    """For a new node that stands on the first line of this one."""
    return {"lineno": node.lineno, "end_lineno": node.lineno, "col_offset": 0, "end_col_offset": 0}


def statements(source: str, at: ast.AST, **parts: Any) -> list[ast.stmt]:
    """Parses `source` as if it all stood on the first line of `at`.

    `parts` take the place of its names. A list of statements replaces a name that stands alone.
    """
    position = position_of(at)

    def fill(node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id in parts:
            return parts[node.id]
        if isinstance(node, ast.Expr):
            block = parts.get(getattr(node.value, "id", ""))
            if isinstance(block, list):
                return block or ast.Pass(**position)
        if "lineno" in node._attributes:
            vars(node).update(position)
        replace_children(node, fill)
        return node

    module = ast.parse(source)
    replace_children(module, fill)
    return module.body


def _function_in(source: str, name: str, line: int) -> ast.FunctionDef | None:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return None
    for node in statements_within(tree):
        if not isinstance(node, ast.FunctionDef) or node.name != name:
            continue
        if line == min([node.lineno, *(each.lineno for each in node.decorator_list)]):
            return node
    return None


def _excerpt(source: str, first: int, known: int) -> str:
    """The definition that spans at least these lines, at its place in an otherwise empty file."""
    lines = source.split("\n")
    start = "".join(lines[first - 1 : first])
    indent = start[: len(start) - len(start.lstrip())]

    def is_inside(line: str) -> bool:
        return line.lstrip()[:1] in ("", "#") or line.startswith(
            (f"{indent} ", f"{indent}\t", "\f")
        )

    before = "if 1:" * bool(indent) + "\n" * (first - 1)
    rest = itertools.takewhile(is_inside, lines[known:])
    return before + "\n".join([*lines[first - 1 : known], *rest]) + "\n"


def _mangle(node: ast.AST, prefix: str) -> None:
    def mangled(name: str) -> str:
        return prefix + name if name.startswith("__") and not name.endswith("__") else name

    if field := _NAMES.get(type(node)):
        name = getattr(node, field)
        setattr(node, field, list(map(mangled, name)) if isinstance(name, list) else mangled(name))
    # The body of an inner class has that class's private names.
    skipped = node.body if isinstance(node, ast.ClassDef) else ()
    for child in children_of(node):
        if child not in skipped:
            _mangle(child, prefix)


def parse_function(
    source: str, name: str, first: int, known: int, owner: str = ""
) -> ast.FunctionDef | None:
    """The one that starts on the line `first` of a file, and goes on to `known` or further.

    An excerpt that is cut inside brackets or a string does not parse, and the whole file is read.
    Private names come out as Python spells them within the class `owner`.
    """
    excerpt = _excerpt(source, first, known)
    definition = _function_in(excerpt, name, first) or _function_in(source, name, first)
    if definition is not None and owner.lstrip("_"):
        for child in children_of(definition):
            _mangle(child, f"_{owner.lstrip('_')}")
    return definition
