"""What keeps the build of the C++ right."""

import collections
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PRIVATE_NAME = re.compile(
    r"^(?:static|constexpr) [^(=]*?(\w+)(?:\(| =|\[|\{)|^(?:class|struct|enum class) (\w+) [:{]",
    re.MULTILINE,
)
LAYERS = [x.name for x in (ROOT / "lib").iterdir() if x.is_dir() and x.name != "Bindings"]


@pytest.mark.parametrize("layer", sorted(LAYERS))
def test_no_two_sources_of_a_layer_have_a_private_name_in_common(layer):
    """They may be compiled as one file, where one function could take the calls of the other."""
    owners = collections.defaultdict(set)
    for source in (ROOT / "lib" / layer).rglob("*.cpp"):
        for groups in PRIVATE_NAME.findall(source.read_text(encoding="utf-8")):
            owners["".join(groups)].add(source.name)
    assert not {name: sources for name, sources in owners.items() if len(sources) > 1}


def test_an_upgrade_with_old_dates_renews_the_precompiled_header(tmp_path):
    (tmp_path / "system").mkdir()
    files = {
        "upstream.h": "#include <installed.h>\n",
        "main.cpp": "int main() { return kVersion; }\n",
        "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.25)
            project(Trial LANGUAGES CXX)
            include("{ROOT}/cmake/ToolchainDigest.cmake")
            digest_of_toolchain(digest "{tmp_path}/upstream.h" "{tmp_path}/system")
            add_executable(trial main.cpp)
            target_include_directories(trial SYSTEM PRIVATE system)
            target_compile_definitions(trial PRIVATE TOOLCHAIN=${{digest}})
            target_precompile_headers(trial PRIVATE upstream.h)
            """,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for version in (1, 2):
        (header := tmp_path / "system/installed.h").write_text(
            f"enum {{ kVersion = {version} }};\n"
        )
        os.utime(header, (1000 * version, 1000 * version))
        for command in (["-S", ".", "-B", "out", "-G", "Ninja"], ["--build", "out"]):
            subprocess.run(["cmake", *command], cwd=tmp_path, check=True, capture_output=True)
        assert subprocess.run([tmp_path / "out/trial"]).returncode == version
