"""Learns a program's commands and options from its --help."""

import dataclasses
import re
import subprocess
from collections.abc import Iterator

# As in "  -h,--help   Print this" and "  --op pull|push   Decode pulls".
_ENTRY = re.compile(r"  (?P<names>\S+)(?: (?P<value>[A-Z][^a-z\s]*|\S+\|\S+))?(?: +(?P<text>.*))?")


@dataclasses.dataclass
class Entry:
    names: list[str]
    # What the help calls an option's value; empty if it takes none.
    value: str
    text: str
    optional: bool = False

    @property
    def choices(self) -> list[str]:
        return self.value.split("|") if "|" in self.value else []

    @property
    def takes_path(self) -> bool:
        return re.match(r"(FILE|PATH|FOLDER|DIR)", self.value or self.names[0]) is not None


@dataclasses.dataclass
class Command:
    # Such as ["npulink", "config", "check"].
    words: list[str]
    summary: str
    options: list[Entry] = dataclasses.field(default_factory=list)
    positionals: list[Entry] = dataclasses.field(default_factory=list)
    commands: list["Command"] = dataclasses.field(default_factory=list)

    def walk(self) -> Iterator["Command"]:
        yield self
        for command in self.commands:
            yield from command.walk()


def read(program: str, words: list[str], summary: str = "") -> Command:
    """`words` begins with the name under which the program is installed."""
    command = Command(words, summary)
    text = subprocess.check_output([program, *words[1:], "--help"], text=True)
    for heading, entry in _entries(text):
        if entry.names[0].startswith("-"):
            command.options.append(entry)
        elif heading == "Positionals:":
            command.positionals.append(entry)
            entry.optional = f"[{entry.names[0]}]" in text
        elif heading == "Commands:":
            command.commands.append(read(program, [*words, *entry.names], entry.text))
    return command


def _entries(text: str) -> Iterator[tuple[str, Entry]]:
    """Each with the heading above it. A line that is indented further continues the one before."""
    heading = ""
    for line in re.sub(r"\n {3,}", "  ", text).splitlines():
        if found := _ENTRY.fullmatch(line):
            yield heading, Entry(found["names"].split(","), found["value"] or "",
                                 " ".join((found["text"] or "").split()))
        elif line:
            heading = line
