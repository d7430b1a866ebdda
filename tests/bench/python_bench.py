"""Compares the Python packages with C++ on the workload r1, in turns run by run."""

import argparse
import contextlib
import random
import statistics

import python_bench_party as party
from npulink_testing import Child, Cluster

# The first pass touches every page, and does not count.
RUNS_PER_PASS = 4
PATIENCE = 300


def block_tables(blocks, runs):
    for number in range(RUNS_PER_PASS + runs):
        shuffler = random.Random(number // RUNS_PER_PASS)
        count = blocks // RUNS_PER_PASS
        first = number % RUNS_PER_PASS * count
        yield [shuffler.sample(range(blocks), blocks)[first:first + count] for _ in range(2)]


def measure(transport, apis, blocks, runs):
    """The seconds of each run that counts, by API. All share the daemons, which are fresh."""
    nodes = 2 if transport == "tcp" else 1
    seconds: dict[str, list[float]] = {api: [] for api in apis}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(nodes=nodes, devices=2, io_threads=None))
        pairs = {api: [stack.enter_context(Child(cluster[node])) for node in (0, nodes - 1)]
                 for api in apis}
        for api, pair in pairs.items():
            for side, child in enumerate(pair):
                child.start(party.begin, api, side, cluster[0].ip, blocks)
                child.result(PATIENCE)
        assert {link["transport"] for link in cluster[nodes - 1].report("links")} == {transport}
        for table in block_tables(blocks, runs):
            for api, (_, decode) in pairs.items():
                seconds[api].append(decode.call(party.pull, *table))
                decode.call(party.check, *table)
        for prefill, _ in pairs.values():
            prefill.call(party.check)
    return {api: times[RUNS_PER_PASS:] for api, times in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transport", choices=["shm", "tcp"], help="default: both")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--runs", type=int, default=12, help="that count in each round")
    parser.add_argument("--pool-mib", type=int, default=1100)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    block_bytes = party.LAYERS * sum(party.BLOCK_BYTES)
    count = max(1, (options.pool_mib << 20) // block_bytes // RUNS_PER_PASS)
    apis = list(party.APIS)
    for transport in [options.transport] if options.transport else ["shm", "tcp"]:
        seconds: dict[str, list[float]] = {api: [] for api in apis}
        for number in range(options.rounds):
            order = apis[number % len(apis):] + apis[:number % len(apis)]
            for api, times in measure(transport, order, count * RUNS_PER_PASS,
                                      options.runs).items():
                seconds[api] += times
        for api, times in seconds.items():
            ratios = sorted(cpp / own for cpp, own in zip(seconds["C++"], times))
            speed = count * block_bytes / statistics.median(times) / 1e9
            print(f"{transport} {api:12} {speed:6.2f} GB/s  {statistics.median(ratios):.2f} of C++,"
                  f" quartiles {ratios[len(ratios) // 4]:.2f} and"
                  f" {ratios[len(ratios) * 3 // 4]:.2f}", flush=True)


if __name__ == "__main__":
    main()
