"""ACL on npulink.

Handles and addresses are ints, and 0 is null. A failure is returned as a code, whose cause
get_recent_err_msg() gives. Only arguments of the wrong type or number raise.
"""

import os

from acl import rt, util

__all__ = ["finalize", "get_recent_err_msg", "get_soc_name", "init", "rt", "util"]


def init(config_path: str | os.PathLike[str] | None = None) -> int:
    """Optional: every call works without it. The JSON file's settings have no effect."""
    return rt._init(b"" if config_path is None else os.fsencode(config_path))


def finalize() -> int:
    return rt._finalize()


def get_soc_name() -> str | None:
    """None on failure."""
    return rt._get_soc_name()


def get_recent_err_msg() -> str | None:
    """The cause of this thread's last failure, which is then forgotten."""
    return rt._get_recent_err_msg()
