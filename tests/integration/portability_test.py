"""The wheel beside other people's libraries, in other distributions and on Arm.

These download several gigabytes.
"""

import itertools
import os
import sys
import zipfile
from pathlib import Path

import pytest

from npulink_testing import SOURCE, Cluster, Daemon, run
from wheel_support import (
    Environment, build_c_example, build_wheel, conda_create, needs_micromamba, succeed)

pytestmark = needs_micromamba
RIGHT = "6 of 6 blocks are right\n"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as started:
        yield started


def with_wheel(folder, wheel, version, *conda_packages):
    conda = conda_create(folder / "conda", f"python={version}", *conda_packages)
    environment = Environment(folder / "venv", "--system-site-packages",
                              python=conda / "bin/python")
    succeed(environment.bin / "python", "-m", "pip", "install", "--no-index", wheel)
    return environment


@pytest.mark.parametrize("index", ["conda-forge", "PyPI"])
@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_every_import_order_works(tmp_path, wheel, cluster, version, index):
    theirs = ["grpcio", "numpy", "protobuf"]
    if index == "PyPI":
        environment = with_wheel(tmp_path, wheel, version, "pip")
        succeed(environment.bin / "python", "-m", "pip", "install", "--no-compile", "torch",
                *theirs)
    else:
        environment = with_wheel(tmp_path, wheel, version, "pip", "pytorch-cpu", *theirs)
    for order in itertools.permutations(["npulink", "grpc", "google.protobuf.empty_pb2", "torch"]):
        environment.run_scenario("in_given_order", cluster, IMPORT_ORDER=" ".join(order))


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
@pytest.mark.parametrize("release, version", [("bullseye", "3.10"), ("trixie", "3.13")])
def test_clients_work_inside_another_distribution(tmp_path, wheel, cluster, release, version):
    root = tmp_path / "root"
    succeed("debootstrap", "--variant=minbase", "--include=gcc,libc6-dev", release, root)
    environment = with_wheel(tmp_path, wheel, version, "pip", "numpy")
    inside = ["bwrap", "--bind", root, "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid",
              "--unshare-net", "--ro-bind", SOURCE, SOURCE]
    for folder in tmp_path, Path(cluster[0].socket).parent, Path(cluster[1].socket).parent:
        inside += ["--bind", folder, folder]

    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\nexec {" ".join(map(str, inside))} gcc "$@"\n')
    compiler.chmod(0o755)
    program = build_c_example(environment.prefix(), tmp_path / "hand_over", compiler)
    assert succeed(*inside, program, NPULINK_SOCKET=cluster[0].socket) == RIGHT
    for scenario in "plain", "readme_hand_over":
        succeed(*inside, environment.bin / "python", Path(__file__).with_name("wheel_user.py"),
                scenario, environment.root, cluster[0].socket, cluster[1].socket)
    succeed(*inside, environment.bin / "npulink", "demo", "--pool-mib", "64")


def test_the_source_archive_installs(tmp_path):
    succeed(SOURCE / ".cache/wheel-tools/bin/python", "-c",
            f"import os, scikit_build_core.build as b; os.chdir('{SOURCE}/client/python'); "
            f"b.build_sdist('{tmp_path}')")
    [archive] = tmp_path.glob("*.tar.gz")
    environment = Environment(tmp_path / "venv", python=sys.executable)
    environment.pip("install", archive)
    environment.check_transfer()


def test_the_arm_wheel_moves_the_right_bytes_under_qemu(tmp_path):
    wheel = build_wheel(tmp_path, "--arch", "aarch64")
    assert wheel.name.endswith("-cp310-abi3-manylinux_2_28_aarch64.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    prefix = tmp_path / "npulink.libs"
    qemu = ["qemu-aarch64", "-L", str(SOURCE / ".cache/arm-root")]
    for name in "npulink", "npulinkd":
        (prefix / "bin" / name).chmod(0o755)
        (tmp_path / "bin").mkdir(exist_ok=True)
        script = tmp_path / "bin" / name
        script.write_text(f'#!/bin/sh\nexec {" ".join(qemu)} {prefix}/bin/{name} "$@"\n')
        script.chmod(0o755)
    program = build_c_example(prefix, tmp_path / "hand_over", "aarch64-linux-gnu-gcc")
    with Daemon(programs=tmp_path / "bin") as daemon:
        finished = run(*qemu, program, daemon=daemon)
        assert finished.stdout == RIGHT, finished.stderr
    # Two Arm daemons carry a pull over tcp, for clients of this machine's kind.
    with Cluster(programs=tmp_path / "bin") as nodes:
        succeed(sys.executable, Path(__file__).with_name("wheel_user.py"), "across_nodes", prefix,
                nodes[0].socket, nodes[1].socket, PYTHONPATH=os.environ["PYTHONPATH"])
