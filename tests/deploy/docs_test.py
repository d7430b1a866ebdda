"""The manual's links lead somewhere, and the README's commands do what it says."""

import os
import re

import pytest
from npulink_testing import BUILD, SOURCE, run

README = (SOURCE / "README.md").read_text()
PAGES = [SOURCE / "README.md", SOURCE / "tests/guest/README.md", *SOURCE.glob("docs/**/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)}


def links(page):
    for target in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(SOURCE)))
def test_each_link_has_its_target_and_each_page_a_link(page):
    assert [(str(path), anchor) for path, anchor in links(page)
            if not path.exists() or (anchor and anchor not in anchors(path))] == []
    assert any(path == page for other in PAGES if other != page for path, _ in links(other))


def test_the_readmes_program_runs_by_the_readmes_commands(tmp_path):
    [program] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    (tmp_path / "hand_over.py").write_text(program)
    (tmp_path / "build").symlink_to(BUILD)
    commands = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)[-1]
    script = f"cd {tmp_path}; trap 'kill $(jobs -p); wait' ERR\n{commands}wait"
    finished = run("bash", "-ec", script, TMPDIR=str(tmp_path),
                   PYTHONPATH="", NPULINK_WAIT_MS="30000")
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.startswith("Outcome.DONE\n")
    assert sorted(re.findall(r"^request-1 +(\w+) +done", finished.stdout, re.MULTILINE)) == [
        "claim", "offer"]


def test_the_quickstart_ends_in_the_demo():
    if BUILD != SOURCE / "build" or os.geteuid() != 0:
        pytest.skip("deploy/quickstart builds in build/, and may install packages")
    finished = run(SOURCE / "deploy/quickstart", timeout=900)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "GB/s" in finished.stdout
