"""Writes a program's man page and shell completion from its --help, so that none goes stale."""

import argparse
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import help_text
from help_text import Command, Entry


def roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)


def man_entries(entries: list[Entry]) -> Iterator[str]:
    for entry in entries:
        font = "B" if entry.names[0].startswith("-") else "I"
        term = ", ".join(rf"\f{font}{roff(name)}\fR" for name in entry.names)
        yield ".TP"
        yield rf"{term} \fI{roff(entry.value)}\fR" if entry.value else term
        yield roff(entry.text)


def man_commands(root: Command) -> Iterator[str]:
    for command in list(root.walk())[1:]:
        options = [option for option in command.options if "--help" not in option.names]
        usage = [*command.words, *(["[OPTION]..."] if options else []),
                 *(f"[{entry.names[0]}]" if entry.optional else entry.names[0]
                   for entry in command.positionals),
                 *(["COMMAND"] if command.commands else [])]
        yield f'.SS "{roff(" ".join(usage))}"'
        yield roff(command.summary + ".")
        yield from man_entries(command.positionals + options)


def man_page(root: Command, template: str, release: str) -> str:
    return (template.replace("@RELEASE@", release)
            .replace("@OPTIONS@", "\n".join(man_entries(root.options)))
            .replace("@COMMANDS@", "\n".join(man_commands(root))))


def bash_cases(root: Command) -> Iterator[str]:
    for command in root.walk():
        valued = [f"[{name}]=" + shlex.quote("/" if option.takes_path else " ".join(option.choices))
                  for option in command.options if option.value for name in option.names]
        options = [name for option in command.options for name in option.names]
        takes_path = any(entry.takes_path for entry in command.positionals)
        yield f"      '{' '.join(command.words)}')"
        yield f"        commands='{' '.join(each.words[-1] for each in command.commands)}'"
        yield f"        options='{' '.join(options)}'"
        yield f"        values=({' '.join(valued)})"
        yield f"        operand='{'/' if takes_path else ''}' ;;"


def zsh_specifications(command: Command) -> Iterator[str]:
    def escaped(text: str) -> str:
        return re.sub(r"([][:\\$`])", r"\\\1", text)

    def value(entry: Entry) -> str:
        choices = f"({' '.join(entry.choices)})" if entry.choices else " "
        return (f":{escaped(entry.value or entry.names[0])}:"
                + ("_files" if entry.takes_path else choices))

    for option in command.options:
        for name in option.names:
            text = f"[{escaped(option.text)}]"
            yield f"{name}={text}{value(option)}" if option.value else name + text
    yield from (":" * entry.optional + value(entry) for entry in command.positionals)
    if command.commands:
        yield from (": :->command", "*:: :->rest")


def zsh_completion(root: Command) -> Iterator[str]:
    yield f"#compdef {root.words[0]}"
    for command in root.walk():
        function = "_" + "_".join(command.words)
        yield f"\n{function}() {{"
        yield "  local context state state_descr line"
        yield "  local -A opt_args"
        yield " \\\n    ".join(["  _arguments", *map(shlex.quote, zsh_specifications(command))])
        if command.commands:
            described = [shlex.quote(f"{one.words[-1]}:{one.summary}") for one in command.commands]
            yield "\n    ".join(["  local -a known=(", *described]) + ")"
            yield "  case $state in"
            yield "    command) _describe command known ;;"
            yield f"    rest) (( $+functions[{function}_$line[1]] )) && {function}_$line[1] ;;"
            yield "  esac"
        yield "}"
    yield f'\n_{root.words[0]} "$@"'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("section")
    parser.add_argument("release")
    parser.add_argument("share", type=Path, help="the folder to write under")
    arguments = parser.parse_args()
    name = Path(arguments.program).name
    page = f"{name}.{arguments.section}"
    root = help_text.read(arguments.program, [name])
    here = Path(__file__).parent
    files = {
        f"man/man{arguments.section}/{page}":
            man_page(root, (here / f"{page}.in").read_text(), arguments.release),
        f"bash-completion/completions/{name}":
            (here / "completion.bash.in").read_text().replace("@NAME@", name)
            .replace("@CASES@", "\n".join(bash_cases(root))),
        f"zsh/vendor-completions/_{name}": "\n".join(zsh_completion(root)) + "\n",
    }
    for path, text in files.items():
        (arguments.share / path).parent.mkdir(parents=True, exist_ok=True)
        (arguments.share / path).write_text(text)


if __name__ == "__main__":
    main()
