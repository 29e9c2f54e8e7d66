"""A definition is found in an excerpt of its file, which must give the tree that the whole does."""

import ast
import inspect

import pytest

from tegula._frontend import source, syntax

FILES = {
    "first line": "def f(a):\n    return a\nx = 1\n",
    "no final newline": "x = 1\ndef f(a):\n    return a",
    "decorated": "if x:\n    @g(\n1)\n    def f(\n        a,\n    ):\n        pass\nelse:\n    y\n",
    "dead code": "def f():\n    return\n# note\n\n    x = 1\n    y = 2\nz = 3\n",
    "late string": "def f():\n    return\n    x = '''\ntext\n'''\n    y = 2\n",
    "late bracket": "def f():\n    return\n    x = [\n]\n    y = 2\n",
    "late backslash": "def f():\n    return\n    x = 1 \\\n+ 2\n",
    "tabs": "class C:\n\tdef f(a):\n\t\treturn\n\t\tx = 1\n\tdef g(a): pass\n",
    "form feed": "def f():\n    return\n\f    x = 1\n",
    "in a handler": "try:\n    pass\nexcept E:\n    def f():\n        '''Only\nthis.'''\n",
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_an_excerpt_gives_the_tree_of_the_file(text):
    tree = next(node for node in ast.walk(ast.parse(text)) if getattr(node, "name", "") == "f")
    first = min(node.lineno for node in (tree, *tree.decorator_list))
    for known in range(first, tree.end_lineno + 1):
        found = syntax.parse_function(text, "f", first, known)
        assert ast.dump(found, include_attributes=True) == ast.dump(tree, include_attributes=True)
    assert syntax.parse_function(text, "f", 99, 99) is None


def test_a_function_is_found_without_parsing_its_neighbours(monkeypatch):
    parsed, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text: parsed.append(text) or parse(text))
    function = test_a_function_is_found_without_parsing_its_neighbours
    assert syntax.parse_function(*source.place_of(function)).name == function.__name__
    assert [text.strip() for text in parsed] == [inspect.getsource(function).strip()]
