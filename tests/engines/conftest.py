"""Real vLLM engines. The first run installs them."""

import platform
import shutil
import subprocess

import pytest

from engine_support import INSTALLED, SOURCE
import serving


@pytest.fixture(scope="session")
def installed():
    if not shutil.which("micromamba") or platform.machine() != "x86_64":
        pytest.skip("vLLM is installed with micromamba, and on x86-64")
    subprocess.run([SOURCE / "deploy/engines/install", INSTALLED], check=True)
    return INSTALLED


@pytest.fixture(scope="module")
def site(installed):
    with serving.Site(installed) as started:
        started.start_daemons()
        yield started
