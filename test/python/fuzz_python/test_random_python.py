"""A short batch of random Python, and signs that the check can fail."""

import pytest

from fuzz_python.check import check
from fuzz_python.programs import generate
from tegula._frontend import hooks, specialization


@pytest.mark.parametrize("seed", range(10))
def test_a_random_program_does_what_python_does(seed, tmp_path):
    program = generate(seed)
    assert check(program, tmp_path) in ("right", "refused"), program


@pytest.mark.parametrize(
    ("module", "name", "broken", "message"),
    [
        (specialization, "guard_for", lambda reads: lambda arguments: True, "Python writes"),
        (specialization, "guard_for", lambda reads: lambda arguments: False, "equal call"),
        (hooks, "frozen", lambda value: value, "Python writes"),
    ],
    ids=["stale kernels", "needless traces", "variables kept by reference"],
)
def test_a_broken_tracer_is_caught(module, name, broken, message, tmp_path, monkeypatch):
    monkeypatch.setattr(module, name, broken)
    assert any(message in check(generate(seed), tmp_path) for seed in range(20))
