"""A throw-away server: this host's files under an overlay, with its own systemd and network."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

from npulink_testing import eventually

USER = "serving"


def shell(script, **options):
    subprocess.run(["bash", "-euc", script], check=True, **options)


def _own_cgroups():
    """This process's folders in the hierarchies that systemd uses."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for _, place, kind, options, *_ in mounts:
            if (kind, controllers) == ("cgroup2", "") or (
                    kind == "cgroup" and controllers == "name=systemd" and controllers in options):
                yield Path(place + path)


def _remove_cgroup(folder):
    def gone():
        for below, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(below)
        return not folder.exists()
    assert eventually(gone)


class Machine(contextlib.ExitStack):
    """Fill `root`, and then boot it. Leaving it ends all that runs in it."""

    def __init__(self, name, folder):
        super().__init__()
        self.name = name
        self.root = folder / "root"
        self._folder = folder
        self.pid = 0

    def mount(self):
        self._folder.mkdir()
        shell(f"mount -t tmpfs tmpfs {self._folder}")
        self.callback(shell, f"umount --recursive --lazy {self._folder}")
        shell("""mkdir upper work root
            mount -t overlay overlay -o lowerdir=/,upperdir=$PWD/upper,workdir=$PWD/work root
            cd root
            # Nothing of the host's starts, and packages may start their services.
            rm -rf etc/systemd/system/*.wants usr/sbin/policy-rc.d .dockerenv etc/machine-id
            rm -f var/lib/man-db/auto-update
            systemd-machine-id-setup --root . 2>/dev/null""", cwd=self._folder)
        (self.root / "etc/hostname").write_text(self.name)

    def boot(self, shared):
        """The machine sees the folders in `shared`, which may lie on other file systems."""
        groups = [own / f"npulink-{os.getpid()}-{self.name}" for own in _own_cgroups()]
        for group in groups:
            group.mkdir()
            self.callback(_remove_cgroup, group)
        for folder in shared:
            for parent in list(folder.parents)[:-1]:
                (self.root / parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
                (self.root / parent.relative_to("/")).chmod(0o755)
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in groups)
        nspawn = subprocess.Popen(
            ["sh", "-c", join + 'exec "$@"', "sh", "systemd-nspawn", "--quiet", "--boot",
             "--register=no", "--keep-unit", "--private-network", "--console=passive",
             "--resolv-conf=off", "--directory", self.root, "--hostname", self.name,
             "--machine", f"npulink-{os.getpid()}-{self.name}",
             *(f"--bind-ro={folder}" for folder in shared)])
        self.callback(self._stop, nspawn)
        assert eventually(lambda: self._find_systemd(nspawn)), "the machine did not boot"

    def _find_systemd(self, nspawn):
        assert nspawn.poll() is None, "systemd-nspawn has ended"
        children = subprocess.run(["pgrep", "--parent", str(nspawn.pid), "--exact", "systemd"],
                                  capture_output=True, text=True).stdout.split()
        self.pid = int(children[0]) if children else 0
        return self.pid and Path(f"/proc/{self.pid}/root/run/dbus/system_bus_socket").exists()

    def _stop(self, nspawn):
        os.kill(self.pid or nspawn.pid, signal.SIGKILL)
        nspawn.wait()

    def run(self, script, user=USER, timeout=900):
        """Runs it as after a new login, and gives its output."""
        finished = subprocess.run(
            ["nsenter", "--all", "--target", str(self.pid), "runuser", "--login", user, "--command",
             f"set -eo pipefail\n{script}"], env={"PATH": os.defpath + ":/usr/sbin:/sbin"},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            timeout=timeout)
        print(f"{self.name}$ {script}\n{finished.stdout}")
        assert finished.returncode == 0
        return finished.stdout


def why_no_machine():
    if os.geteuid() != 0:
        return "booting a machine needs root"
    if shutil.which("npulinkd", path="/usr/bin") or Path("/etc/npulink").exists():
        return "the machines see this host's files, and npulink is installed among them"
    return ""
