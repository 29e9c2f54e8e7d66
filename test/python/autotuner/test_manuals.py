"""The pages on tuning and deployment stay true to the package."""

import dataclasses
import re
import runpy
from pathlib import Path

import pytest

from tegula.autotuner._settings import Settings

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["tuning.md", "deployment.md"])
def test_the_example_passes_its_own_check(page, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(example)
    runpy.run_path("example.py")


def test_the_page_lists_every_setting():
    table = (DOCS / "tuning.md").read_text("utf-8").split("## Settings")[1].split("##")[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", table, re.M)))
    assert set(listed) == {each.name for each in dataclasses.fields(Settings)} | {
        "do_not_specialize"
    }
