"""The manylinux wheel: what it holds, and how its packages behave in a process."""

import platform
import re
import zipfile
from pathlib import Path

import pytest

from npulink_testing import BUILD, SOURCE, Cluster, Daemon, run
from wheel_support import (
    PACKAGES, Environment, build_c_example, build_wheel, needs_micromamba, succeed)

pytestmark = needs_micromamba
TAG = f"manylinux_2_28_{platform.machine()}"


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


def test_auditwheel_agrees_with_the_tag(wheel):
    assert wheel.name.endswith(f"-cp310-abi3-{TAG}.whl")
    verdict = succeed(SOURCE / ".cache/wheel-tools/bin/auditwheel", "show", wheel)
    [oldest] = re.findall(r'platform tag: "manylinux_2_(\d+)_', " ".join(verdict.split()))
    assert int(oldest) <= 28


def test_wheel_holds_types_notices_and_each_library_once(wheel):
    sizes = {Path(file.filename): file.file_size for file in zipfile.ZipFile(wheel).infolist()}
    assert sorted(path.parent.name for path in sizes if path.name == "py.typed") == PACKAGES
    assert sorted({path.parent.name for path in sizes if path.suffix == ".pyi"}) == PACKAGES
    assert {"libabsl-dev", "libgrpc++-dev", "libssl-dev", "libstdc++6"} <= {
        path.stem for path in sizes if path.parent.name == "licenses"}
    libraries = [path.name for path in sizes if path.match("lib*.so.*")]
    assert "libnpulink.so.1" in libraries
    assert len(libraries) == len({name.partition(".")[0] for name in libraries})
    assert sum(size for path, size in sizes.items() if ".so" in path.suffixes) < 15_000_000


def test_the_wheels_doctor_tries_the_hardware(installed, tmp_path):
    (tmp_path / "hccn.conf").write_text("address_0=203.0.113.1\naddress_1=203.0.113.2\n")
    report = succeed(installed.bin / "npulink", "doctor", "--hardware", "--hccn",
                     tmp_path / "hccn.conf", ASCEND_HOME_PATH=BUILD / "tests/stand_in",
                     STAND_IN_SOC="Ascend950DT_9591", STAND_IN_FOLDER=tmp_path)
    assert "card lane    expandable: 37.7 MB checked" in report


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


def test_demo_runs_from_the_wheel(installed):
    finished = run(installed.bin / "npulink", "demo", "--pool-mib", "64", timeout=120)
    assert finished.returncode == 0, finished.stderr


def test_a_c_program_builds_against_the_wheel(installed, tmp_path):
    program = build_c_example(installed.prefix(), tmp_path / "hand_over")
    with Daemon(programs=installed.bin) as daemon:
        assert run(program, daemon=daemon).stdout == "6 of 6 blocks are right\n"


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
    names = zipfile.ZipFile(build_wheel(tmp_path, "--no-acl")).namelist()
    assert "npulink/__init__.py" in names
    assert not [name for name in names if "dist-packages" in name or name.endswith(".pth")]
