"""Checks what each folder includes. Paths are from the root."""

import graphlib
import os
import re
from pathlib import Path

PUBLIC = ["client/include", "proto/base"]

# The first entry that holds a file applies to it.
MAY_INCLUDE = {
    "proto": ["proto"],
    "config": ["config", "proto/base"],
    "driver": ["driver", "proto/base"],
    "daemon": ["daemon", "proto", "config", "driver"],
    "client/include": ["client/include"],
    "client/core": ["client/core", "client/include", "proto", "driver/exporter.h",
                    "driver/registry/exporters.h"],
    "client/cann": ["client/cann", *PUBLIC, "client/core/api/private.h"],
    "client/python": ["client/python", "client/cann", *PUBLIC, "client/core/api/private.h",
                      "config/rank_table.h"],
    "client/cli/hardware": ["client/cli", *PUBLIC, "proto", "config", "driver/ascend/vendor_acl.h"],
    "client/cli": ["client/cli", "client/cann", *PUBLIC, "client/core/control/control.h", "proto",
                   "config"],
    "client/examples": ["client/include", "client/cann"],
    "tests": ["."],
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def include_names(project: list[Path]) -> dict[str, Path]:
    """Each name under which a file of the project, or code generated from it, can be included."""
    names = {}
    for file in project:
        names[str(file)] = file
        if "include" in file.parts[:-1]:
            names[str(file).split("include/", 1)[1]] = file
        if file.suffix == ".proto":
            stem = Path(*file.parts[1:]).with_suffix("")
            names[f"{stem}.pb.h"] = names[f"{stem}.grpc.pb.h"] = file
    return names


def has_no_cycle(uses: dict[Path, dict[Path, str]]) -> bool:
    """`uses` gives, for each folder, the folders that it includes from and one place that does."""
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        for lower, upper in zip(cycle, cycle[1:]):
            print(f"{uses[upper][lower]}: error: {upper} includes from {lower}, in a cycle")
        return False
    return True


def check(files: list[Path], project: list[Path]) -> bool:
    names = include_names(project)
    uses: dict[Path, dict[Path, str]] = {}
    clean = True
    for file in files:
        layer = next((folder for folder in MAY_INCLUDE if file.is_relative_to(folder)), "")
        allowed = MAY_INCLUDE.get(layer, [])
        for number, line in enumerate(file.read_text().split("\n"), start=1):
            if not (match := INCLUDE.match(line)):
                continue
            target = names.get(os.path.normpath(file.parent / match[1])) or names.get(match[1])
            if target is None:
                continue
            if not any(target.is_relative_to(folder) for folder in allowed):
                print(f"{file}:{number}: error: includes {target}, but may include only from "
                      f"{', '.join(allowed) or 'outside the project'}")
                clean = False
            if target.parent != file.parent:
                uses.setdefault(file.parent, {})[target.parent] = f"{file}:{number}"
    return has_no_cycle(uses) and clean
