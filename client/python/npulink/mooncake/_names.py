"""Turns Mooncake's names for engines into those of endpoints."""

import functools
import ipaddress

from npulink import _mooncake
from npulink._errors import InvalidArgumentError

_DEFAULT_PORT = 12001


def split(name: str) -> tuple[str, int]:
    """Gives the numeric host and the port. A third field, as from SGLang, is dropped."""
    if name.startswith("["):
        host, _, rest = name[1:].partition("]")
        port = rest.removeprefix(":")
    elif name.count(":") > 1 and _is_address(name):
        host, port = name, ""
    else:
        host, _, port = name.partition(":")
    port = port.partition(":")[0] or str(_DEFAULT_PORT)
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 65536):
        raise InvalidArgumentError(f"{name!r} is not host or host:port")
    host = _mooncake.resolve(host)
    return f"[{host}]" if ":" in host else host, int(port)


@functools.lru_cache(4096)
def endpoint(name: str) -> str:
    return "{}:{}".format(*split(name))


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
