"""Replaces `break` and `continue` by flags, which run-time branches can then set."""

import ast

from tegula._frontend.sugar import is_loop
from tegula._frontend.syntax import statements

_LOOPS = (ast.For, ast.While)


def jumps_in(statements: list[ast.stmt]) -> set[type]:
    """The kinds of jump that leave these statements."""
    found: set[type] = set()
    for statement in statements:
        if isinstance(statement, ast.Break | ast.Continue):
            found.add(type(statement))
        elif isinstance(statement, _LOOPS):
            found |= jumps_in(statement.orelse)
        elif isinstance(statement, ast.If | ast.With) and not is_loop(statement):
            found |= jumps_in(statement.body + getattr(statement, "orelse", []))
    return found


def unless(flag: str, body: list[ast.stmt]) -> ast.stmt:
    (guard,) = statements(f"if not {flag}: pass", body[0])
    assert isinstance(guard, ast.If)
    guard.body = body
    return guard


def with_flags(body: list[ast.stmt], broke: str, skips: str) -> list[ast.stmt]:
    """Sets `skips` at either jump and `broke` at a `break`, and guards what follows."""
    for position, statement in enumerate(body):
        if not jumps_in([statement]):
            continue
        before, rest = body[:position], body[position + 1 :]
        if isinstance(statement, ast.Break):
            return before + statements(f"{broke} = {skips} = True", statement)
        if isinstance(statement, ast.Continue):
            return before + statements(f"{skips} = True", statement)
        if isinstance(statement, ast.If) and isinstance(
            statement.body[-1], ast.Break | ast.Continue
        ):
            # The rest runs only on the other side, and so can use the names set there.
            statement.orelse, rest = statement.orelse + rest, []
        for field in ("orelse",) if isinstance(statement, _LOOPS) else ("body", "orelse"):
            if hasattr(statement, field):
                setattr(statement, field, with_flags(getattr(statement, field), broke, skips))
        guarded = [unless(skips, with_flags(rest, broke, skips))] if rest else []
        return [*before, statement, *guarded]
    return body
