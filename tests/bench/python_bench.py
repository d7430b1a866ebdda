"""Compares the Python packages with C++ (`npulink bench`) on the workload r1, in turns."""

import argparse
import json
import random
import statistics

import python_bench_party as party
from npulink_testing import BUILD, Child, Cluster, run

# The first pass touches every page, and does not count.
RUNS_PER_PASS = 4
PATIENCE = 300


def block_tables(blocks, runs):
    for number in range(RUNS_PER_PASS + runs):
        shuffler = random.Random(number // RUNS_PER_PASS)
        count = blocks // RUNS_PER_PASS
        first = number % RUNS_PER_PASS * count
        yield [shuffler.sample(range(blocks), blocks)[first:first + count] for _ in range(2)]


def measure_cpp(transport, options):
    finished = run(BUILD / "bin/npulink", "bench", "--workload", "r1", "--transport", transport,
                   "--runs", str(options.runs), "--pool-mib", str(options.pool_mib), "--json",
                   timeout=PATIENCE)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def measure_python(api, cpp):
    """The median GB/s, for the work that C++ reports."""
    blocks = cpp["pool_bytes"] // (party.LAYERS * sum(party.BLOCK_BYTES))
    assert cpp["bytes"] * RUNS_PER_PASS == cpp["pool_bytes"]
    nodes = 2 if cpp["transport"] == "tcp" else 1
    with (Cluster(nodes=nodes, devices=2, io_threads=None) as cluster,
          Child(cluster[0]) as prefill, Child(cluster[nodes - 1]) as decode):
        for side, child in enumerate([prefill, decode]):
            child.start(party.begin, api, side, cluster[0].ip, blocks)
            child.result(PATIENCE)
        assert cluster[nodes - 1].report("links")[0]["transport"] == cpp["transport"]
        seconds = []
        for table in block_tables(blocks, cpp["runs"]):
            seconds.append(decode.call(party.pull, *table))
            decode.call(party.check, *table)
        prefill.call(party.check)
    return cpp["bytes"] / statistics.median(seconds[RUNS_PER_PASS:]) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--transport", choices=["shm", "tcp"], help="default: both")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=9, help="that count in each turn")
    parser.add_argument("--pool-mib", type=int, default=1100)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    for transport in [options.transport] if options.transport else ["shm", "tcp"]:
        speeds: dict[str, list[float]] = {name: [] for name in ["C++", *party.APIS]}
        for _ in range(options.rounds):
            cpp = measure_cpp(transport, options)
            speeds["C++"].append(cpp["gb_per_s"])
            for api in party.APIS:
                speeds[api].append(measure_python(api, cpp))
        for name, rounds in speeds.items():
            ratio = statistics.median(rounds) / statistics.median(speeds["C++"])
            print(f"{transport} {name:12} {statistics.median(rounds):6.2f} GB/s  {ratio:.2f} of C++"
                  f"  rounds: {' '.join(f'{speed:.2f}' for speed in rounds)}", flush=True)


if __name__ == "__main__":
    main()
