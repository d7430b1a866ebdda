"""Virtual environments and git repositories for the tests of the wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from npulink_testing import SOURCE, Cluster, run

PACKAGES = ["acl", "hixl", "llm_datadist", "npulink"]
BUILD_SECONDS = 1500
EXAMPLE = SOURCE / "client/examples/hand_over.c"

needs_micromamba = pytest.mark.skipif(
    not shutil.which("micromamba"), reason="micromamba, which fetches from conda-forge, is missing")


def succeed(*command, timeout=BUILD_SECONDS, **environment):
    finished = run(*command, timeout=timeout, **{"PYTHONPATH": "", **environment})
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def build_wheel(folder, *options):
    succeed(SOURCE / "deploy/build-wheel", "--out", folder, *options)
    [built] = folder.glob("*.whl")
    return built


def conda_create(prefix, *packages):
    succeed("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels",
            "--channel", "conda-forge", *packages)
    return prefix


def build_c_example(prefix, program, compiler="cc", *flags):
    found = succeed("pkg-config", "--cflags", "--libs", "npulink-c",
                    PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    succeed(compiler, "-std=c99", "-pedantic", "-Wall", "-Werror", EXAMPLE, "-o", program, *flags,
            *found.split())
    return program


def git_url(folder):
    """Commits a copy of the checkout as it stands."""
    shutil.copytree(SOURCE, folder, ignore=lambda parent, names: [
        name for name in names
        if name.startswith(".") or (Path(parent) == SOURCE and name.startswith(("build", "dist")))])
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Copy"]:
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *command],
                       cwd=folder, check=True,
                       env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"})
    return f"git+file://{folder}#subdirectory=client/python"


class Environment:
    """A new virtual environment, which does not see the build's packages."""

    def __init__(self, root, *options, python=sys.executable):
        self.root = root
        self.bin = root / "bin"
        subprocess.run([python, "-m", "venv", "--without-pip", *options, root], check=True)

    def files(self):
        return {path for path in self.root.rglob("*") if path.is_file()}

    def pip(self, *arguments):
        # The system's pip saves the seconds that installing one takes. The compilers' usual names
        # let ccache give what the build has compiled.
        succeed(sys.executable, "-m", "pip", "--python", self.bin / "python", "--no-cache-dir",
                "--disable-pip-version-check", *arguments, CC="cc", CXX="c++")

    def python(self, *arguments, **environment):
        return succeed(self.bin / "python", *arguments, timeout=120, **environment)

    def run_scenario(self, name, cluster, **environment):
        self.python(Path(__file__).with_name("wheel_user.py"), name, self.root, cluster[0].socket,
                    cluster[1].socket, **environment)

    def prefix(self):
        [found] = self.root.glob("lib/python3.1?/site-packages/npulink.libs")
        return found

    def check_transfer(self):
        """Between two of its own daemons, with no code from the checkout or the build."""
        with Cluster(programs=self.bin) as cluster:
            self.run_scenario("plain", cluster)
            loaded = Path(f"/proc/{cluster[0].pid}/maps").read_text().splitlines()
            ours = [line for line in loaded if "libnpulink" in line or line.endswith("/npulinkd")]
            assert ours and all(str(self.root) in line for line in ours)
