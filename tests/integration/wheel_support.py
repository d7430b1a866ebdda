"""Virtual environments and git repositories for the tests of the wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from npulink_testing import SOURCE, Cluster, python, run

PACKAGES = ["acl", "hixl", "llm_datadist", "npulink"]


def call_back_end(hook, folder, settings=None, **environment):
    return python("-c", f"import build_backend; build_backend.{hook}('{folder}', {settings})",
                  PYTHONPATH=SOURCE / "client/python", **environment)


def git_url(folder):
    """Commits a copy of the checkout as it stands."""
    shutil.copytree(SOURCE, folder, ignore=lambda parent, names: [
        name for name in names
        if name.startswith(".") or (Path(parent) == SOURCE and name.startswith("build"))])
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Copy"]:
        subprocess.run(["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *command],
                       cwd=folder, check=True,
                       env={"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"})
    return f"git+file://{folder}#subdirectory=client/python"


class Environment:
    """A new virtual environment, which does not see the build's packages."""

    def __init__(self, root, *options):
        self.root = root
        self.bin = root / "bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, root], check=True)

    def files(self):
        return {path for path in self.root.rglob("*") if path.is_file()}

    def pip(self, *arguments, timeout=120):
        # The system's pip, which saves the seconds that installing one takes.
        self._run(sys.executable, "-m", "pip", "--python", self.bin / "python", "--isolated",
                  "--no-cache-dir", "--disable-pip-version-check", *arguments, timeout=timeout)

    def python(self, *arguments):
        return self._run(self.bin / "python", *arguments, timeout=120)

    def run_scenario(self, name, cluster):
        self.python(Path(__file__).with_name("wheel_user.py"), name, self.root, cluster[0].socket,
                    cluster[1].socket)

    def check_transfer(self):
        """Between two of its own daemons, with no code from the checkout or the build."""
        with Cluster(programs=self.bin) as cluster:
            self.run_scenario("plain", cluster)
            loaded = Path(f"/proc/{cluster[0].pid}/maps").read_text().splitlines()
            ours = [line for line in loaded if "libnpulink" in line or line.endswith("/npulinkd")]
            assert ours and all(str(self.root) in line for line in ours)

    @staticmethod
    def _run(*command, timeout):
        finished = run(*command, timeout=timeout, PYTHONPATH="")
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout
