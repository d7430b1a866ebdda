"""The PEP 517 build back end. It needs only the standard library, so pip can run it offline.

A wheel holds an installed prefix in the folder npulink.libs, less what only compilers read. The
packages are lifted out of it, and find its libraries by their run path. ACL's package stays
inside, and a .pth file puts it behind site-packages, so that the vendor's comes first.

A failure that the user can mend is raised as SystemExit, which pip shows without a traceback.
"""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from . import archives, product, project
from .archives import Member

Settings = Mapping[str, object] | None

# client/python/CMakeLists.txt and launcher.py know this name too.
PREFIX = "npulink.libs"
PACKAGES = "lib/python3/dist-packages"


def prepare_metadata_for_build_wheel(metadata_directory: str,
                                     config_settings: Settings = None) -> str:
    _parse(config_settings)
    folder = Path(metadata_directory, f"{project.stem()}.dist-info")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in _dist_info().items():
        (folder / name).write_text(text)
    return folder.name


def build_wheel(wheel_directory: str, config_settings: Settings = None,
                metadata_directory: str | None = None) -> str:
    build, with_acl = _parse(config_settings)
    with tempfile.TemporaryDirectory() as prefix:
        product.install(build, Path(prefix))
        members = _lay_out(Path(prefix), with_acl)
    for name, text in _dist_info().items():
        members[f"{project.stem()}.dist-info/{name}"] = Member(text.encode())
    wheel = Path(wheel_directory, f"{project.stem()}-{project.tag()}.whl")
    archives.write_wheel(wheel, members, record=f"{project.stem()}.dist-info/RECORD")
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    members = {str(file.relative_to(project.ROOT)): Member.read(file) for file in project.sources()}
    members["PKG-INFO"] = Member(project.metadata().encode())
    # Installers look for it at the top of the archive.
    members["pyproject.toml"] = Member(project.PYPROJECT.read_bytes().replace(
        b'backend-path = ["."]', b'backend-path = ["client/python"]'))
    sdist = Path(sdist_directory, f"{project.stem()}.tar.gz")
    archives.write_sdist(sdist, members, folder=project.stem())
    return sdist.name


def _parse(config_settings: Settings) -> tuple[Path | None, bool]:
    """The finished build to pack, if any, and whether to include ACL's package."""
    settings = dict(config_settings or {})
    build, acl = settings.pop("build-dir", None), settings.pop("acl", "yes")
    if settings or acl not in ("yes", "no") or not isinstance(build, str | None):
        raise SystemExit(f"npulink: cannot use the config settings {config_settings}; it takes "
                         "build-dir=FOLDER and acl=yes or acl=no, each at most once")
    return None if build is None else project.ROOT / str(build), acl == "yes"


def _dist_info() -> dict[str, str]:
    return {"METADATA": project.metadata(),
            "WHEEL": "Wheel-Version: 1.0\nGenerator: npulink\nRoot-Is-Purelib: false\n"
                     f"Tag: {project.tag()}\n"}


def _lay_out(prefix: Path, with_acl: bool) -> dict[str, Member]:
    members = {}
    launcher = b"#!python\n" + Path(__file__).with_name("launcher.py").read_bytes()
    for file in filter(Path.is_file, prefix.rglob("*")):
        path = file.relative_to(prefix)
        if path.is_relative_to(f"{PACKAGES}/acl"):
            if with_acl:
                members[f"{PREFIX}/{path}"] = Member.read(file)
        elif path.is_relative_to(PACKAGES):
            members[str(path.relative_to(PACKAGES))] = Member.read(file)
        elif path.is_relative_to("bin"):
            members[f"{PREFIX}/{path}"] = Member.read(file)
            members[f"{project.stem()}.data/scripts/{path.name}"] = Member(launcher, True)
        elif re.fullmatch(r"lib\w+\.so\.\d+", path.name):
            # A wheel cannot hold links, so a library has only the name that the loader asks for.
            members[f"{PREFIX}/{path}"] = Member.read(file)
    if with_acl:
        members["npulink-acl.pth"] = Member(f"{PREFIX}/{PACKAGES}\n".encode())
    return members
