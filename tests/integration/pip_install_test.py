"""The packages as pip compiles them for this machine, and as CMake installs them."""

import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from npulink_testing import BUILD, Cluster, run
from wheel_support import PACKAGES, Environment, git_url


def test_git_url_installs(tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.pip("install", git_url(tmp_path / "repository"))
    shutil.rmtree(tmp_path / "repository")
    environment.check_transfer()


def test_installed_prefix_holds_the_packages(tmp_path):
    stale = tmp_path / "lib/python3/dist-packages/npulink" / f"_core{EXTENSION_SUFFIXES[0]}"
    stale.parent.mkdir(parents=True)
    stale.write_text("An earlier release has installed this.")
    subprocess.run(["cmake", "--install", BUILD, "--component", "Unspecified", "--prefix",
                    tmp_path], check=True, capture_output=True)
    packages = tmp_path / "lib/python3/dist-packages"
    assert sorted(path.parent.name for path in packages.glob("*/py.typed")) == PACKAGES
    with Cluster(programs=tmp_path / "bin") as nodes:
        finished = run(sys.executable, Path(__file__).with_name("wheel_user.py"), "plain", tmp_path,
                       nodes[0].socket, nodes[1].socket, PYTHONPATH=packages)
    assert finished.returncode == 0, finished.stderr
