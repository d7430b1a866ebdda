"""Writes wheels and source archives whose bytes depend only on their members."""

import base64
import csv
import gzip
import hashlib
import io
import os
import stat
import tarfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

# 1980, before which a zip file has no dates.
_EARLIEST = 315532800


class Member(NamedTuple):
    data: bytes
    executable: bool = False

    @staticmethod
    def read(file: Path) -> "Member":
        return Member(file.read_bytes(), bool(file.stat().st_mode & stat.S_IXUSR))

    @property
    def mode(self) -> int:
        return 0o755 if self.executable else 0o644


def write_wheel(path: Path, members: dict[str, Member], record: str) -> None:
    """`record` names the list of hashes, which is added."""
    ordered = sorted(members.items(), key=lambda item: (".dist-info/" in item[0], item[0]))
    rows = io.StringIO()
    csv.writer(rows, lineterminator="\n").writerows(
        [*((name, _hash(member.data), len(member.data)) for name, member in ordered),
         (record, "", "")])
    with zipfile.ZipFile(path, "w") as archive:
        for name, member in [*ordered, (record, Member(rows.getvalue().encode()))]:
            entry = zipfile.ZipInfo(name, time.gmtime(_timestamp())[:6])
            entry.external_attr = (stat.S_IFREG | member.mode) << 16
            archive.writestr(entry, member.data, zipfile.ZIP_DEFLATED)


def write_sdist(path: Path, members: dict[str, Member], folder: str) -> None:
    with (gzip.GzipFile(path, "wb", mtime=_timestamp()) as compressed,
          tarfile.TarFile(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as archive):
        for name, member in sorted(members.items()):
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode, entry.mtime = len(member.data), member.mode, _timestamp()
            archive.addfile(entry, io.BytesIO(member.data))


def _hash(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _timestamp() -> int:
    return max(int(os.environ.get("SOURCE_DATE_EPOCH") or 0), _EARLIEST)
