"""pip compiles npulink itself, in folders that are gone by the time of the transfer."""

import shutil

import pytest

from wheel_support import Environment, call_back_end, git_url

BUILD_SECONDS = 1500


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    assert call_back_end("build_sdist", folder).returncode == 0
    [built] = folder.iterdir()
    return built


def binaries(environment):
    return {file.relative_to(environment.root): file.read_bytes() for file in environment.files()
            if ".so" in file.suffixes or file.match("npulink.libs/bin/*")}


def test_git_url_and_sdist_build_the_same_working_product(tmp_path, sdist):
    from_git, from_sdist = Environment(tmp_path / "from_git"), Environment(tmp_path / "from_sdist")
    from_git.pip("install", "--no-index", git_url(tmp_path / "repository"), timeout=BUILD_SECONDS)
    shutil.rmtree(tmp_path / "repository")
    from_git.check_transfer()

    from_sdist.pip("install", "--no-index", sdist, timeout=BUILD_SECONDS)
    first, second = binaries(from_git), binaries(from_sdist)
    assert first and first.keys() == second.keys()
    assert [name for name in first if first[name] != second[name]] == []
