"""Checks that each folder includes only the folders beneath it. Paths are from the root."""

import os
import re
from pathlib import Path

# The first entry that holds a file applies to it.
MAY_INCLUDE = {
    "proto": ["proto"],
    "config": ["config"],
    "driver": ["driver", "proto/ipc"],
    "daemon": ["daemon", "proto", "config", "driver"],
    "client/cli": ["client", "proto", "config"],
    "client": ["client", "proto"],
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
            names[f"{stem}.pb.h"] = file
    return names


def check(files: list[Path], project: list[Path]) -> bool:
    names = include_names(project)
    clean = True
    for file in files:
        layer = next((folder for folder in MAY_INCLUDE if file.is_relative_to(folder)), "")
        allowed = MAY_INCLUDE.get(layer, [])
        for number, line in enumerate(file.read_text().split("\n"), start=1):
            if not (match := INCLUDE.match(line)):
                continue
            target = names.get(os.path.normpath(file.parent / match[1])) or names.get(match[1])
            if target and not any(target.is_relative_to(folder) for folder in allowed):
                print(f"{file}:{number}: error: includes {target}, but may include only from "
                      f"{', '.join(allowed) or 'outside the project'}")
                clean = False
    return clean
