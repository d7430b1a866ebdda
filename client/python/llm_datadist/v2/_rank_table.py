"""Plans the channels of a group from its rank table."""

from typing import NamedTuple
from urllib.parse import quote

from llm_datadist import _engine
from llm_datadist.status import LLMException, LLMStatusCode, _failure

# Leaves room for the rest of a channel's key.
_MAX_NAME_IN_KEY = 384


class Channel(NamedTuple):
    cluster_id: int
    key: str
    # The daemon takes the first of these addresses that it knows. There is none for this node.
    remote_ip: str
    dials: bool


def _rejected(cause: str) -> LLMException:
    return _failure(LLMStatusCode.LLM_LINK_FAILED, cause)


def channels(name: str, own_id: int, members: dict[int, int], text: str) -> list[Channel]:
    """One for each other member. `members` gives the rank of each cluster."""
    error, ranks = _engine.read_rank_table(text.encode(errors="replace"))
    if error:
        raise _rejected(error)
    if missing := [rank for rank in members.values() if rank not in ranks]:
        raise _rejected(f"rank table: no device has the rank_id {missing[0]}")
    own_server, own_device, _ = ranks[members[own_id]]
    prefix = "llm_datadist/" + quote(name, errors="replace")[:_MAX_NAME_IN_KEY]
    planned = []
    for cluster_id, rank in members.items():
        if cluster_id == own_id:
            continue
        server, device, addresses = ranks[rank]
        if server != own_server and not addresses:
            raise _rejected(f"rank table: server {server[:80]!r} has no numeric address; give it a "
                            "host_ip")
        ends = sorted([(own_id, own_device), (cluster_id, device)])
        key = prefix + "".join(f"/{cluster}@{card}" for cluster, card in ends)
        remote_ip = "" if server == own_server else ",".join(dict.fromkeys(addresses))
        planned.append(Channel(cluster_id, key, remote_ip, dials=own_id < cluster_id))
    return planned
