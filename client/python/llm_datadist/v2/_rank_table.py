"""Reads from a rank table where the members of a group are, and plans their channels."""

import ipaddress
import json
from typing import Any, NamedTuple
from urllib.parse import quote

from llm_datadist.status import LLMException, LLMStatusCode, _failure

_MAX_TABLE_CHARACTERS = 16 << 20
# Leaves room for the rest of a channel's key.
_MAX_NAME_IN_KEY = 384


class Rank(NamedTuple):
    server_id: str
    device_id: int
    # By which a daemon finds the server's daemon; empty if the table gives none.
    address: str


class Channel(NamedTuple):
    cluster_id: int
    key: str
    # Empty for this node.
    remote_ip: str
    dials: bool


def _rejected(cause: str) -> LLMException:
    return _failure(LLMStatusCode.LLM_LINK_FAILED, f"rank table: {cause}")


def _shown(value: object) -> str:
    if isinstance(value, (dict, list)):
        return "an object" if isinstance(value, dict) else "a list"
    return "missing" if value is None else json.dumps(value)[:80]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if fields.setdefault(key.strip().lower(), value) != value:
            raise _rejected(f"{_shown(key)} is given twice, with different values")
    return fields


def _parse(text: str) -> dict[str, Any]:
    if len(text) > _MAX_TABLE_CHARACTERS:
        raise _rejected(f"it is longer than {_MAX_TABLE_CHARACTERS} characters")
    try:
        # Scalars are strings in this format, and people leave out the quotes.
        table = json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_object, parse_int=str,
                           parse_float=str)
    except json.JSONDecodeError as error:
        raise _rejected(f"it must be JSON text, but at line {error.lineno}, column {error.colno}: "
                        f"{error.msg}") from None
    except RecursionError:
        raise _rejected("it is nested too deeply") from None
    if not isinstance(table, dict):
        raise _rejected(f"it is {_shown(table)}; it must be an object")
    return table


def _objects(fields: dict[str, Any], key: str, path: str) -> list[tuple[dict[str, Any], str]]:
    """Each object of a list, and its path."""
    items = fields.get(key)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise _rejected(f"{path}{key} is {_shown(items)}; it must be a list of objects")
    return [(item, f"{path}{key}[{i}].") for i, item in enumerate(items)]


def _text(fields: dict[str, Any], key: str, path: str, absent: str | None = None) -> str:
    value = fields.get(key)
    if isinstance(value, str) and value.strip():
        return value.strip()
    if absent is not None and (value is None or isinstance(value, str)):
        return absent
    raise _rejected(f"{path}{key} is {_shown(value)}; it must be a string that is not empty")


def _number(fields: dict[str, Any], key: str, path: str) -> int:
    text = _text(fields, key, path)
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise _rejected(f"{path}{key} is {_shown(text)}; it must be a number from 0")
    return int(text)


def _ip(text: str) -> str:
    """Empty if the text is no address."""
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return ""


def _optional_ip(fields: dict[str, Any], key: str, path: str) -> str:
    text = _text(fields, key, path, absent="")
    if text and not _ip(text):
        raise _rejected(f"{path}{key} is {_shown(text)}; it must be a numeric IP address")
    return _ip(text)


def read(text: str) -> dict[int, Rank]:
    """Fields that npulink has no use for are not looked at."""
    table = _parse(text)
    if (version := _text(table, "version", "")) not in ("1.0", "1.2"):
        raise _rejected(f"version is {_shown(version)}; it must be 1.0 or 1.2")
    if (status := _text(table, "status", "", absent="completed")).lower() != "completed":
        raise _rejected(f"status is {_shown(status)}; only a completed table is usable")
    ranks: dict[int, Rank] = {}
    for server, path in _objects(table, "server_list", ""):
        server_id = _text(server, "server_id", path)
        # A card's own address leads to no daemon, unless the cluster description lists it.
        host = _optional_ip(server, "host_ip", path) or _ip(server_id)
        for device, at in _objects(server, "device", path):
            rank = _number(device, "rank_id", at)
            if rank in ranks:
                raise _rejected(f"{at}rank_id is {rank}, as is an earlier one")
            device_ip = _optional_ip(device, "device_ip", at)
            ranks[rank] = Rank(server_id, _number(device, "device_id", at), host or device_ip)
    return ranks


def channels(name: str, own_id: int, members: dict[int, int], text: str) -> list[Channel]:
    """One for each other member. `members` gives the rank of each cluster."""
    ranks = read(text)
    if missing := [rank for rank in members.values() if rank not in ranks]:
        raise _rejected(f"no device has the rank_id {missing[0]}")
    own = ranks[members[own_id]]
    prefix = "llm_datadist/" + quote(name, errors="replace")[:_MAX_NAME_IN_KEY]
    planned = []
    for cluster_id, rank in members.items():
        if cluster_id == own_id:
            continue
        other = ranks[rank]
        elsewhere = other.server_id != own.server_id
        if elsewhere and not other.address:
            raise _rejected(f"server {_shown(other.server_id)} has no address; give it a host_ip")
        ends = sorted([(own_id, own.device_id), (cluster_id, other.device_id)])
        key = prefix + "".join(f"/{cluster}@{device}" for cluster, device in ends)
        planned.append(Channel(cluster_id, key, other.address if elsewhere else "",
                               dials=own_id < cluster_id))
    return planned
