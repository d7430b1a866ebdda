"""Processes in namespaces of their own, as a container runtime would start them."""

import os
import shutil
from pathlib import Path

import pytest

from npulink_testing import run


def sandbox(*options):
    """The start of a command that sees the system's programs and only what the options add."""
    links = [word for name in ("bin", "lib", "lib64", "sbin")
             for word in ("--ro-bind-try", f"/{name}", f"/{name}")]
    return ["bwrap", "--unshare-pid", "--unshare-ipc", "--unshare-net", "--unshare-uts",
            "--die-with-parent", "--ro-bind", "/usr", "/usr", *links, "--proc", "/proc",
            "--dev", "/dev", *map(str, options)]


def skip_without_namespaces():
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    if (tried := run(*sandbox(), "true")).returncode != 0:
        pytest.skip(f"this user cannot make namespaces: {tried.stderr}")


def namespaces(pid):
    return {os.readlink(f"/proc/{pid}/ns/{kind}") for kind in ("pid", "ipc", "mnt", "net")}


def is_stopped(pid):
    return all("State:\tT" in status.read_text()
               for status in Path(f"/proc/{pid}/task").glob("*/status"))
