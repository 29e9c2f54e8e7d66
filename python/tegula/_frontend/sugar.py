"""Turns a `with` that stands for an `if` or a `while` into one, so that names can leave it."""

import ast


def _callee(item: ast.withitem) -> str:
    call = item.context_expr
    if not isinstance(call, ast.Call) or item.optional_vars:
        return ""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _is_side(statement: ast.stmt, name: str) -> bool:
    return isinstance(statement, ast.With) and list(map(_callee, statement.items)) == [name]


def _test(node: ast.With, attribute: str) -> ast.expr:
    call = node.items[0].context_expr
    return ast.copy_location(ast.Attribute(call, attribute, ast.Load()), call)


def as_branch(node: ast.With) -> ast.If | None:
    """For `with T.ws(...)`, which tests the thread's index, and the usual forms of `T.If`."""
    sides: list[list[ast.stmt]]
    match list(map(_callee, node.items)):
        case ["ws" | "WarpSpecialize"]:
            attribute, sides = "is_member", [node.body]
        case ["If", "Then"]:
            attribute, sides = "condition", [node.body]
        case ["If"] if len(node.body) <= 2 and all(map(_is_side, node.body, ("Then", "Else"))):
            attribute, sides = "condition", [x.body for x in node.body if isinstance(x, ast.With)]
        case _:
            return None
    return ast.copy_location(ast.If(_test(node, attribute), *(*sides, [])[:2]), node)


def is_loop(statement: ast.stmt) -> bool:
    """Whether it is a `with T.While(...)`."""
    return _is_side(statement, "While")


def as_loop(node: ast.With) -> ast.While:
    return ast.copy_location(ast.While(_test(node, "condition"), node.body, []), node)
