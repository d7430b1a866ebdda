"""Builds and installs npulink with CMake."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from . import project


def install(build: Path | None, prefix: Path) -> None:
    """Installs a finished build as it stands, or else a new one, which is then deleted."""
    if not shutil.which("cmake"):
        raise SystemExit(_missing_packages("CMake is missing"))
    if build:
        _install_build(build, prefix)
        return
    # ccache shares its work among build folders that lie directly in a checkout.
    parent = project.ROOT if os.access(project.ROOT, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="build-", dir=parent) as folder:
        _build(Path(folder))
        _install_build(Path(folder), prefix)


def _build(folder: Path) -> None:
    _cmake("-S", project.ROOT, "-B", folder, "-G", "Ninja", "--log-level=WARNING",
           "-DBUILD_TESTING=OFF", "-DCMAKE_UNITY_BUILD=ON",
           f"-DPython3_EXECUTABLE={sys.executable}",
           # Otherwise the folder's name leaves its trace in the binaries.
           "-DCMAKE_BUILD_WITH_INSTALL_RPATH=ON",
           failure=_missing_packages("CMake cannot configure the build, as it says above"))
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
    _cmake("--build", folder, "--parallel", jobs, "--target", "npulink_product",
           failure=_missing_packages("the build failed, as it says above"))


def _install_build(build: Path, prefix: Path) -> None:
    # Naming the component keeps the manifest of the user's own installation as it is.
    _cmake("--install", build, "--component", "Unspecified", "--prefix", prefix,
           failure=f"npulink: {build} holds no finished build; build the target npulink_product "
                   "there, or leave build-dir out")
    if not any(prefix.rglob("*" + sysconfig.get_config_var("EXT_SUFFIX"))):
        raise SystemExit(f"npulink: {build} was built for another Python; configure it with "
                         f"-DPython3_EXECUTABLE={sys.executable}, or leave build-dir out")


def _cmake(*arguments: str | Path, failure: str) -> None:
    # DESTDIR would move the prefix.
    environment = {name: value for name, value in os.environ.items() if name != "DESTDIR"}
    if subprocess.run(["cmake", *arguments], env=environment).returncode != 0:
        raise SystemExit(failure)


def _missing_packages(cause: str) -> str:
    return (f"npulink: {cause}. To get what the build needs, run `deploy/install-packages build` "
            f"in a checkout, or on Debian 12:\n  apt-get install "
            + " ".join(project.build_packages()))
