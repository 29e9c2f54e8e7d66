"""Runs clang-tidy on lib/, on all cores, skipping the sources already known to be clean.

Nearly all of one source's time goes into MLIR's headers, so several are checked as one file. If
that file does not compile, its sources are checked one by one.
"""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
# The warnings come first, so that a target's own -Wno- flags still hold.
_FLAGS = ("--quiet", "--extra-arg-before=-Wall", "--extra-arg-before=-Wextra")
_LARGEST_BATCH = 16


@dataclasses.dataclass
class Batch:
    """Sources with the same flags."""

    flags: list[str]
    sources: list[Path]

    def text(self) -> str:
        """Each source keeps its line numbers. A header is included only once."""
        lines, included = [], set()
        for source in self.sources:
            lines.append(f"#line 1 {json.dumps(str(source))}")
            for line in source.read_text().splitlines():
                is_header = line.startswith("#include") and not line.endswith('.inc"')
                lines.append("" if is_header and line in included else line)
                included.add(line)
        return "\n".join(lines) + "\n"


def _batches(commands: dict[Path, str]) -> list[Batch]:
    """Only the sources of one library are sure to have no private name in common."""
    libraries: dict[tuple[str, ...], list[Path]] = {}
    for source, command in commands.items():
        words = shlex.split(command)
        end = words.index("-o")
        folder = words[end + 1].rpartition(".dir/")[0]
        libraries.setdefault((folder, *words[1:end]), []).append(source)
    return [
        Batch(flags, sources[first : first + _LARGEST_BATCH])
        for (_, *flags), sources in libraries.items()
        for first in range(0, len(sources), _LARGEST_BATCH)
    ]


@dataclasses.dataclass(frozen=True)
class Checker:
    root: Path
    tool: str
    version: str
    cache: Path

    @property
    def build(self) -> Path:
        return self.root / "build" / "dev"

    def commands(self) -> dict[Path, str]:
        """Our own sources: the build also compiles nanobind and MLIR's bindings.

        A source in one of its batches has the command of that batch.
        """
        entries = json.loads((self.build / "compile_commands.json").read_text())
        commands: dict[Path, str] = {}
        for entry in entries:
            file = Path(entry["file"])
            names = _INCLUDE.findall(file.read_bytes()) if file.parent.name == "Unity" else None
            sources = [Path(os.fsdecode(name)) for name in names] if names else [file]
            commands |= {source.resolve(): entry["command"] for source in sources}
        return {path: line for path, line in commands.items() if self.root / "lib" in path.parents}

    def inputs(self, source: Path) -> dict[Path, bytes]:
        """The source and our headers. What TableGen generated stands for the .td files."""
        texts: dict[Path, bytes] = {}
        pending = [source]
        while pending:
            path = pending.pop()
            if path in texts:
                continue
            texts[path] = path.read_bytes()
            for name in _INCLUDE.findall(texts[path]):
                for directory in (path.parent, self.root / "include", self.build / "include"):
                    if (header := directory / name.decode()).is_file():
                        pending.append(header.resolve())
                        break
        return texts

    def key(self, source: Path, command: str) -> str:
        """The same for every checkout with the same content."""
        files = self.inputs(source) | self.inputs(self.root / ".clang-tidy")
        digests = {str(path): hashlib.sha256(text).hexdigest() for path, text in files.items()}
        description = json.dumps(
            [self.version, _FLAGS, command.partition(" -o ")[0], digests], ensure_ascii=False
        )
        return hashlib.sha256(description.replace(str(self.root), "").encode()).hexdigest()

    def run(self, batch: Batch) -> tuple[bool, str]:
        """Whether it is clean, and the findings, each at its line of its own source."""
        directories = sorted({f"-iquote{source.parent}" for source in batch.sources})
        with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=self.build) as file:
            file.write(text := batch.text())
            file.flush()
            command = [self.tool, *_FLAGS, file.name, "--", *batch.flags, *directories]
            result = subprocess.run(command, cwd=self.build, capture_output=True, text=True)

        def place(match: re.Match[str]) -> str:
            before = text.splitlines()[: int(match[1])]
            start = max(n for n, line in enumerate(before) if line.startswith("#line 1 "))
            return f"{json.loads(before[start].removeprefix('#line 1 '))}:{len(before) - start - 1}"

        findings = re.sub(rf"{re.escape(file.name)}:(\d+)", place, result.stdout + result.stderr)
        return result.returncode == 0, findings

    def check(self, batch: Batch, commands: dict[Path, str]) -> tuple[bool, str]:
        """Whether the sources are clean, and what to print."""
        keys = {source: self.key(source, commands[source]) for source in batch.sources}
        start = time.monotonic()
        is_clean, findings = self.run(batch)
        if "[clang-diagnostic-error]" in findings and len(keys) > 1:
            alone = [self.check(Batch(batch.flags, [source]), commands) for source in keys]
            return all(each[0] for each in alone), "".join(each[1] for each in alone)
        names = " ".join(source.stem for source in keys)
        seconds = time.monotonic() - start
        if not is_clean:
            return False, f"{names}: FAILED in {seconds:.0f} s\n{findings}"
        for source, key in keys.items():
            # A file that was edited meanwhile may have been checked in either state.
            if key == self.key(source, commands[source]):
                with contextlib.suppress(OSError):
                    self.cache.mkdir(parents=True, exist_ok=True)
                    (self.cache / key).touch()
        return True, f"{names}: clean in {seconds:.0f} s\n"


def _version_of(tool: str) -> str:
    """Without the line on the host's processor, which does not change the findings."""
    text = subprocess.run([tool, "--version"], capture_output=True, text=True, check=True).stdout
    return "".join(line for line in text.splitlines() if "version" in line)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="by default, all of lib/")
    parser.add_argument("--clang-tidy", default="clang-tidy-22", help="the program to run")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if not shutil.which(args.clang_tidy):
        parser.error(f"{args.clang_tidy} was not found; run tools/install-toolchain.sh --lint")

    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(__file__).resolve().parents[1]
    checker = Checker(root, args.clang_tidy, _version_of(args.clang_tidy), caches / "tegula-tidy")
    try:
        commands = checker.commands()
    except FileNotFoundError:
        parser.error("there is no compilation database; run `make build`")
    sources = [path.resolve() for path in args.sources] or sorted(root.glob("lib/**/*.cpp"))
    for source in sources:
        if source not in commands:
            parser.error(f"{source} is not a source of the last build; run `make build`")

    unknown = {
        source: commands[source]
        for source in sources
        if not (checker.cache / checker.key(source, commands[source])).exists()
    }
    failures = 0
    with concurrent.futures.ThreadPoolExecutor(args.jobs) as pool:
        for is_clean, report in pool.map(lambda x: checker.check(x, commands), _batches(unknown)):
            failures += not is_clean
            print(report, end="", flush=True)
    print("clang-tidy: FAILED" if failures else f"clang-tidy: the {len(sources)} sources are clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
