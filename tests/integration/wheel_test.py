"""The wheel: what it holds, how pip installs it, and how its packages behave in a process."""

import base64
import csv
import hashlib
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from npulink_testing import BUILD, Cluster, run
from wheel_support import PACKAGES, Environment, call_back_end, git_url

THIS_BUILD = f"--config-settings=build-dir={BUILD}"


def build_wheel(folder, **settings):
    finished = call_back_end("build_wheel", folder, {"build-dir": str(BUILD), **settings})
    assert finished.returncode == 0, finished.stderr
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory, wheel):
    """With Debian's packages in sight."""
    environment = Environment(tmp_path_factory.mktemp("venv"), "--system-site-packages")
    environment.pip("install", "--no-index", "--ignore-installed", wheel)
    return environment


@pytest.fixture(scope="module")
def cluster(installed):
    with Cluster(programs=installed.bin) as started:
        yield started


def test_record_lists_every_file_with_its_hash(wheel):
    with zipfile.ZipFile(wheel) as archive:
        *names, record = archive.namelist()
        expected = [[record, "", ""]]
        for name in names:
            data = archive.read(name)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            expected.append([name, f"sha256={digest.decode()}", str(len(data))])
        assert record.endswith(".dist-info/RECORD")
        assert sorted(csv.reader(archive.read(record).decode().splitlines())) == sorted(expected)


def test_wheel_holds_types_and_each_library_once(wheel):
    paths = [Path(name) for name in zipfile.ZipFile(wheel).namelist()]
    assert sorted(path.parent.name for path in paths if path.name == "py.typed") == PACKAGES
    assert sorted({path.parent.name for path in paths if path.suffix == ".pyi"}) == PACKAGES
    libraries = [path.name for path in paths if path.match("lib*.so*")]
    assert "libnpulink_proto.so.0" in libraries
    assert len(libraries) == len({name.partition(".")[0] for name in libraries})


def test_packing_again_gives_the_same_bytes(wheel, tmp_path):
    assert build_wheel(tmp_path).read_bytes() == wheel.read_bytes()


def test_wheel_installs_transfers_and_uninstalls(wheel, tmp_path):
    environment = Environment(tmp_path)
    before = environment.files()
    environment.pip("install", "--no-index", wheel)
    version = environment.python(
        "-c", "import importlib.metadata as m; print(m.version('npulink'), end='')")
    assert version in run(environment.bin / "npulinkd", "--version").stdout.split()
    environment.check_transfer()
    environment.pip("uninstall", "--yes", "npulink")
    assert environment.files() == before


def test_git_url_installs(tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.pip("install", "--no-index", THIS_BUILD, git_url(tmp_path / "repository"))
    environment.check_transfer()


def test_sdist_installs(tmp_path):
    assert call_back_end("build_sdist", tmp_path).returncode == 0
    [sdist] = tmp_path.glob("*.tar.gz")
    environment = Environment(tmp_path / "venv")
    environment.pip("install", "--no-index", THIS_BUILD, sdist)
    environment.python("-c", "import " + ", ".join(PACKAGES))


def test_demo_runs_from_the_wheel(installed):
    finished = run(installed.bin / "npulink", "demo", "--pool-mib", "64", timeout=120)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("scenario", ["theirs_first", "ours_first", "spawn",
                                      "fork_before_use", "fork_after_use"])
def test_packages_work_with(installed, cluster, scenario):
    installed.run_scenario(scenario, cluster)


def test_vendors_acl_comes_first(installed):
    where = "import acl; print(acl.__file__, end='')"
    assert "npulink.libs" in installed.python("-c", where)
    [packages] = installed.root.glob("lib/python*/site-packages")
    vendors = packages / "acl.py"
    vendors.touch()
    try:
        assert installed.python("-c", where) == str(vendors)
    finally:
        vendors.unlink()


def test_acl_can_be_left_out(tmp_path):
    names = zipfile.ZipFile(build_wheel(tmp_path, acl="no")).namelist()
    assert "npulink/__init__.py" in names
    assert not [name for name in names if "dist-packages" in name or name.endswith(".pth")]


@pytest.mark.parametrize("settings, advice", [
    ({"builddir": "build"}, "it takes build-dir=FOLDER"),
    ({"acl": "maybe"}, "acl=yes or acl=no"),
    ({"build-dir": ["one", "two"]}, "at most once"),
    ({"build-dir": "docs"}, "holds no finished build")])
def test_bad_settings_are_explained(tmp_path, settings, advice):
    finished = call_back_end("build_wheel", tmp_path, settings)
    assert finished.returncode == 1
    assert advice in finished.stderr and "Traceback" not in finished.stderr


@pytest.mark.parametrize("tools", [[], ["cmake"]])
def test_missing_tools_are_explained(tmp_path, tools):
    for tool in tools:
        (tmp_path / tool).symlink_to(str(shutil.which(tool)))
    finished = call_back_end("build_wheel", tmp_path, PATH=tmp_path)
    assert finished.returncode == 1
    assert "deploy/install-packages build" in finished.stderr and "ninja-build" in finished.stderr


def test_installed_prefix_holds_the_packages(tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--component", "Unspecified", "--prefix",
                    tmp_path], check=True, capture_output=True)
    packages = tmp_path / "lib/python3/dist-packages"
    assert sorted(path.parent.name for path in packages.glob("*/py.typed")) == PACKAGES
    with Cluster(programs=tmp_path / "bin") as nodes:
        finished = run(sys.executable, Path(__file__).with_name("wheel_user.py"), "plain", tmp_path,
                       nodes[0].socket, nodes[1].socket, PYTHONPATH=packages)
    assert finished.returncode == 0, finished.stderr
