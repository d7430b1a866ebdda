"""What prefill tells decode through the router, and what a scheduler tells its workers."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Ticket:
    """Prefill gives this in `kv_transfer_params`, and decode claims by it."""

    key: str
    #: These are the name and the cluster id of each of prefill's ranks, stage by stage.
    stages: list[list[tuple[str, int]]]
    #: The two engines must agree in all of this.
    format: dict[str, str]

    @staticmethod
    def parse(value: Any) -> "Ticket":
        """Raises ValueError, since the value comes from a request."""
        try:
            return Ticket(str(value["key"]),
                          [[(str(name), int(cluster_id)) for name, cluster_id in ranks]
                           for ranks in value["stages"]],
                          dict(value["format"]))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError("kv_transfer_params does not come from a prefill that runs "
                             "NpulinkConnector") from error


@dataclasses.dataclass
class Blocks:
    """These are a run of a request's blocks in one cache group."""

    ids: list[int]
    skipped: int


@dataclasses.dataclass
class Load:
    groups: list[Blocks]
    #: Unless it is empty, the load is to fail for this reason.
    refusal: str = ""


@dataclasses.dataclass
class Step:
    """All of it goes by request id, and is done in this order."""

    reservations: dict[str, Ticket] = dataclasses.field(default_factory=dict)
    loads: dict[str, Load] = dataclasses.field(default_factory=dict)
    releases: list[str] = dataclasses.field(default_factory=list)
    #: These are keys and blocks.
    offers: dict[str, tuple[str, list[Blocks]]] = dataclasses.field(default_factory=dict)
