"""Runs clang-tidy on many files at the price of a few. Paths are from the root.

clang-tidy spends nearly all its time in the headers of the standard library, Protobuf, Abseil and
Catch2. So files with the same flags are joined end to end and checked as one, and the findings
are mapped back. Files that do not compile together, say because each has a main(), are parted.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Bounds memory, and keeps all cores busy.
MAX_SOURCES_JOINED = 48

# Files are parted by the flags that change the language, and by their warnings. Not by -Wshadow,
# which would see one file's names from the next. Other macros are given to all files.
KEPT_FLAG = re.compile(r"-std=|-D_|-W(?!shadow|error)|-m")
SHARED_FLAG = re.compile(r"-I|-isystem|-D(?!_)")
FINDING_START = re.compile(r"^(?=(?:\S+:\d+:\d+: )?(?:warning|error): )", re.MULTILINE)

Flags = tuple[str, ...]


def sources_of(compiled: Path) -> list[Path]:
    """A unity build compiles files that only include the sources."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in re.findall(r'#include "(.+)"', compiled.read_text())]


class Build:
    """How a build folder compiles each file."""

    def __init__(self, folder: Path) -> None:
        self._flags: dict[Path, Flags] = {}
        shared: set[str] = set()
        for entry in json.loads((folder / "compile_commands.json").read_text()):
            words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
            shared.update(filter(SHARED_FLAG.match, words))
            flags = tuple(sorted(filter(KEPT_FLAG.match, words)))
            for source in sources_of(Path(entry["file"])):
                self._flags[Path(os.path.relpath(source.resolve()))] = flags
        self.shared_flags = sorted(shared)

    def flags(self, file: Path) -> Flags:
        """A header, or a source that the build leaves out, takes its nearest neighbour's."""
        if file in self._flags:
            return self._flags[file]
        suffix = ".c" if file.suffix == ".c" else ".cc"
        neighbours = [source for source in self._flags if source.suffix == suffix]
        nearest = max(neighbours, key=lambda source: len(os.path.commonpath([source, file])),
                      default=file)
        return self._flags.get(nearest, ())


class Unit:
    """Files joined into one translation unit."""

    def __init__(self, files: list[Path], folder: Path) -> None:
        self._origins: list[tuple[Path, int]] = []
        handle, self.path = tempfile.mkstemp(".c" if files[0].suffix == ".c" else ".cc", dir=folder)
        with open(handle, "w") as joined:
            for file in files:
                text = f'#include "{file.resolve()}"' if file.suffix == ".h" else file.read_text()
                joined.write(text + "\n")
                self._origins += [(file, line + 1) for line in range(text.count("\n") + 1)]
        self._position = re.compile(re.escape(self.path) + r":(\d+)")

    def map_back(self, text: str) -> str:
        mapped = self._position.sub(lambda at: "%s:%d" % self._origins[int(at[1]) - 1], text)
        return mapped.replace(f"{Path.cwd()}/", "")

    def files_named_in(self, text: str) -> set[Path]:
        return {self._origins[int(line) - 1][0] for line in self._position.findall(text)}


class Checker:
    def __init__(self, build: Build, headers: list[Path], folder: Path) -> None:
        self._build = build
        self._folder = folder
        self._header_filter = "/(" + "|".join(re.escape(str(file)) for file in headers) + ")$"

    def findings(self, files: list[Path], flags: Flags) -> list[str]:
        unit = Unit(files, self._folder)
        options = [*flags, *self._build.shared_flags, "-Wthread-safety",
                   "-Wno-unknown-warning-option",
                   *sorted({f"-iquote{file.parent.resolve()}" for file in files})]
        result = subprocess.run(
            ["clang-tidy-16", "--quiet", "--config-file=.clang-tidy",
             f"--header-filter={self._header_filter}", unit.path, "--", *options],
            capture_output=True, text=True, errors="replace")
        errors = [line for line in result.stdout.split("\n") if "[clang-diagnostic-error]" in line]
        if errors and len(files) > 1:
            blamed = unit.files_named_in("\n".join(errors))
            if not 0 < len(blamed) < len(files):
                blamed = set(files[len(files) // 2:])
            parts = [[file for file in files if (file in blamed) == side] for side in (False, True)]
            return [finding for part in parts for finding in self.findings(part, flags)]

        found = [text for text in FINDING_START.split(unit.map_back(result.stdout)) if text.strip()]
        if result.returncode != 0 and not found:
            return [f"clang-tidy failed on {' '.join(map(str, files))}:\n{result.stderr}"]
        return found


def batches(files: list[Path], build: Build) -> list[tuple[list[Path], Flags]]:
    groups: dict[tuple[Flags, tuple[str, ...]], list[Path]] = defaultdict(list)
    for file in files:
        # The folders of tests share a namespace, and so may clash.
        suite = file.parts[:2] if file.is_relative_to("tests") else ()
        groups[build.flags(file), suite].append(file)
    result: list[tuple[list[Path], Flags]] = []
    for (flags, _), group in groups.items():
        count = 1 + sum(file.suffix != ".h" for file in group) // MAX_SOURCES_JOINED
        size = -(-len(group) // count)
        result += [(group[start:start + size], flags) for start in range(0, len(group), size)]
    return sorted(result, key=lambda batch: -len(batch[0]))


def check(files: list[Path], build_folder: Path) -> bool:
    build = Build(build_folder)
    headers = [file for file in files if file.suffix == ".h"]
    with (tempfile.TemporaryDirectory(prefix="npulink-tidy-") as folder,
          ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool):
        checker = Checker(build, headers, Path(folder))
        results = list(pool.map(lambda batch: checker.findings(*batch), batches(files, build)))
    # A header's findings come once from each unit that includes it.
    findings = sorted({finding for result in results for finding in result})
    print("".join(findings), end="")
    return not findings
