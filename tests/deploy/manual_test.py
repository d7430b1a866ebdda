"""The installed man pages and shell completion, against the programs' own help."""

import re
import subprocess

import pytest

from npulink_testing import BUILD, run

# Prints what bash offers for the last argument. compopt works only in a real completion.
COMPLETE = """
source "$0"
compopt() { echo PATHS; }
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"_$1"
echo "${COMPREPLY[@]}"
"""


@pytest.fixture(scope="module", name="share")
def share_fixture(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["cmake", "--install", BUILD, "--component", "Unspecified", "--prefix", prefix],
                   check=True)
    return prefix / "share"


def commands(*words):
    """Each command from this one down, with the long options and the commands that it lists."""
    text = run(BUILD / "bin" / words[0], *words[1:], "--help").stdout
    options = re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.MULTILINE)
    below = re.findall(r"^  (\w\S*)", text.partition("Commands:")[2], re.MULTILINE)
    assert "--help" in options
    yield words, options, below
    for name in below:
        yield from commands(*words, name)


def complete(share, *words):
    finished = run("bash", "-c", COMPLETE, share / "bash-completion/completions" / words[0], *words)
    assert finished.stderr == ""
    return finished.stdout.split()


@pytest.mark.parametrize("program, section", [("npulink", "1"), ("npulinkd", "8")])
def test_the_page_has_every_command_and_option(share, program, section):
    page = run("man", "--warnings=w", "-M", share / "man", section, program, MANWIDTH="80",
               LC_ALL="C", LD_PRELOAD="")
    assert (page.returncode, page.stderr) == (0, "")
    assert max(map(len, page.stdout.splitlines())) <= 80
    parts = re.split(r"^   (?=npulink )", page.stdout, flags=re.MULTILINE)
    for (words, options, _), part in zip(commands(program), parts, strict=True):
        assert len(words) == 1 or part.startswith(" ".join(words))
        for option in set(options) - {"--help"}:
            assert re.search(rf"^ +{option}\s", part, re.MULTILINE), (words, option)


@pytest.mark.parametrize("program", ["npulink", "npulinkd"])
def test_the_shells_know_every_command_and_option(share, program):
    for_zsh = share / f"zsh/vendor-completions/_{program}"
    assert run("zsh", "-n", for_zsh).returncode == 0
    for words, options, below in commands(program):
        assert complete(share, *words, "--") == options
        assert not below or complete(share, *words, "") == below
        function = for_zsh.read_text().partition(f"_{'_'.join(words)}() {{")[2].partition("\n}")[0]
        assert re.findall(r"^    '(--[\w-]+)", function, re.MULTILINE) == options


@pytest.mark.parametrize("words, offered", [
    (["npulink", "--socket", "config", "stat"], ["status"]),
    (["npulink", "--socket", "=", "/a", "config", "ch"], ["check"]),
    (["npulink", "config", "check", ""], ["PATHS"]),
    (["npulink", "bench", "--op", ""], ["pull", "push"]),
    (["npulink", "bench", "--op", "="], ["pull", "push"]),
    (["npulink", "bench", "--runs", ""], []),
    (["npulinkd", "--config", "=", "num"], ["PATHS"])])
def test_bash_completes_by_position(share, words, offered):
    assert complete(share, *words) == offered
