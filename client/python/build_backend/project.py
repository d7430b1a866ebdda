"""What the checkout says about itself."""

import re
import sys
import sysconfig
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
ROOT = PYPROJECT.parents[2]

_SOURCE_FOLDERS = ["client", "config", "daemon", "deploy", "docs", "driver", "proto", "tests"]


def version() -> str:
    versions: list[str] = re.findall(r"project\(npulink VERSION (\S+)",
                                     (ROOT / "CMakeLists.txt").read_text())
    return versions[0]


def stem() -> str:
    return f"npulink-{version()}"


def tag() -> str:
    """Not manylinux, since the libraries use the system's gRPC, protobuf and Abseil."""
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    return f"{python}-{python}{sys.abiflags}-{re.sub('[-.]', '_', sysconfig.get_platform())}"


def metadata() -> str:
    table = tomllib.loads(PYPROJECT.read_text())["project"]
    return (f"Metadata-Version: 2.2\nName: {table['name']}\nVersion: {version()}\n"
            f"Summary: {table['description']}\nRequires-Python: {table['requires-python']}\n")


def sources() -> list[Path]:
    files = [ROOT / "CMakeLists.txt", ROOT / "README.md"]
    for folder in _SOURCE_FOLDERS:
        files += [file for file in (ROOT / folder).rglob("*")
                  if file.is_file() and not any(map(_is_by_product, file.relative_to(ROOT).parts))]
    return files


def build_packages() -> list[str]:
    """The Debian packages that a build needs."""
    return re.findall(r"^build +(\S+)", (ROOT / "deploy/packages.txt").read_text(), re.MULTILINE)


def _is_by_product(name: str) -> bool:
    return name.startswith(".") or name.endswith(".whl") or name in ("__pycache__", "dist")
