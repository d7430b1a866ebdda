"""What tests/bench/run measures, and the project's targets."""

from statistics import median, quantiles
from typing import NamedTuple

# These are the speeds of each contender and operation, in GB/s and in the order of the turns.
Run = dict[str, list[float]]

RIVALS = {"ucx": "UCX", "nixl": "NIXL", "mooncake": "Mooncake"}


class Case(NamedTuple):
    title: str
    transport: str
    memory: str = "device"
    workload: str = "r1"
    mtu: int | None = None
    # These are the least ratios to the best rival and to the limit.
    to_rival: float | None = None
    to_limit: float | None = None
    # This is the least ratio to the first case on the same transport.
    to_own_memory: float | None = None

    def contenders(self, wheels: bool) -> str:
        # Mooncake has only tcp within a node, too. NIXL's thread and Mooncake's narrow lanes lose.
        rivals = ["ucx", "ucx-tuned"] if self.transport == "shm" else ["ucx-tuned"]
        limits = ["limit"] if self.transport == "shm" else ["limit-1", "limit-2"]
        return ",".join([*rivals, *["nixl", "mooncake-wide"] * wheels,
                         *limits * (self.to_limit is not None)])


PUBLISHED = [
    Case("TCP, npulink's memory", "tcp", to_rival=2, to_limit=0.9),
    Case("TCP at MTU 1500, npulink's memory", "tcp", mtu=1500, to_rival=1.7),
    Case("TCP, `malloc` memory", "tcp", "private", to_own_memory=0.8),
    Case("TCP, encrypted, npulink's memory", "encrypted", to_rival=0.8),
    Case("One node, npulink's memory", "shm", to_rival=2, to_limit=0.9),
    Case("One node, npulink's memory, `glm5`", "shm", workload="glm5", to_rival=2, to_limit=0.9),
    Case("One node, `malloc` memory", "shm", "private", to_rival=1.5, to_own_memory=0.5)]
FURTHER = [
    Case("TCP, `glm5`", "tcp", workload="glm5", to_rival=2),
    Case("TCP at MTU 9000", "tcp", mtu=9000),
    Case("TCP, pieces of 584 B", "tcp", workload="584", to_rival=5),
    Case("TCP, pieces of 4 KiB", "tcp", workload="4096", to_rival=5),
    Case("One node, pieces of 4 KiB", "shm", workload="4096", to_rival=1.3),
    Case("One node, pieces of 1 MiB", "shm", workload="1048576", to_rival=1.5, to_limit=0.85)]


def best(runs: list[Run], kinds: tuple[str, ...]) -> str:
    """Gives the contender and the operation, of those kinds, with the highest median."""
    return max((name for name in runs[0] if name.startswith(kinds)),
               key=lambda name: median(speeds(runs, name)))


def speeds(runs: list[Run], name: str) -> list[float]:
    return [speed for run in runs for speed in run[name]]


def quartiles(values: list[float]) -> list[float]:
    return quantiles(values, method="inclusive") if len(values) > 1 else values * 3


def ratios(runs: list[Run], name: str) -> list[float]:
    """Gives the quartiles of npulink's pulls over that contender's, turn by turn."""
    return quartiles([a / b for a, b in zip(speeds(runs, "npulink pull"), speeds(runs, name))])


def is_steady(run: Run) -> bool:
    low, middle, high = quartiles(run[best([run], tuple(RIVALS))])
    return high - low <= middle / 4
