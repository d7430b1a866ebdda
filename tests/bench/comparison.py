"""Measures npulink against its rivals, and rewrites the figures of docs/performance.md."""

import argparse
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import comparison_page
from comparison_cases import FURTHER, PUBLISHED, Case, Run, is_steady

ROOT = Path(__file__).resolve().parents[2]
ADDRESSES = "192.0.2.1", "192.0.2.2"
RUNS, TURNS, ATTEMPTS, POOL_MIB = 3, 5, 5, 500


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def two_hosts(mtu: int) -> Iterator[list[str]]:
    """Network namespaces with one cable between them, as arguments of transfer_bench."""
    names = [f"npulink-bench-{os.getpid()}-{host}" for host in (0, 1)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for name, address in zip(names, ADDRESSES):
            ip(f"-n {name} address add {address}/24 dev cable")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} link set cable up mtu {mtu}")
        # UCX overlooks a cable until the kernel has noticed that it is plugged in.
        time.sleep(1.5)
        yield [names[0], ADDRESSES[0], names[1], ADDRESSES[1]]


def lines_of(program: Path, *arguments: object) -> list[list[str]]:
    print(program.name, *arguments, file=sys.stderr)
    output = subprocess.check_output([str(program), *map(str, arguments)], text=True)
    return [line.split() for line in output.splitlines()]


def run_once(build: Path, case: Case, quick: bool) -> Run:
    with contextlib.ExitStack() as stack:
        hosts = stack.enter_context(two_hosts(case.mtu)) if case.mtu else []
        for _ in range(ATTEMPTS):
            run = {f"{name} {operation}": [float(speed) for speed in speeds]
                   for name, operation, _, *speeds in lines_of(
                       build / "tests/transfer_bench", case.workload, case.transport, case.memory,
                       64 if quick else POOL_MIB, 1 if quick else TURNS,
                       case.contenders("RIVALS_PYTHON" in os.environ), *hosts)}
            if is_steady(run):
                return run
    sys.exit(f"{case.title}: the best rival's speed spreads too far; use a quieter machine")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="FOLDER",
                        help="where performance.md is, and its chart goes")
    parser.add_argument("--quick", action="store_true",
                        help="one tiny run, which only shows that it works")
    parser.add_argument("--all", action="store_true",
                        help="also other sizes of piece, latency, fairness and scale")
    options = parser.parse_args()
    cases = PUBLISHED + FURTHER * (options.all and not options.quick)
    if os.geteuid() != 0:
        print("Leaving out the runs between namespaces, which need root.", file=sys.stderr)
        cases = [case for case in cases if not case.mtu]
    results: comparison_page.Results = {case: [] for case in cases}
    for _ in range(1 if options.quick else RUNS):
        for case in cases:
            results[case].append(run_once(options.build, case, options.quick))
    comparison_page.rewrite(options.docs, results)
    print(comparison_page.table(comparison_page.target_rows(results)))
    if options.all:
        print(comparison_page.table(comparison_page.service_rows({
            path: {name: float(value) for name, value in lines_of(
                options.build / "tests/service_bench", path, 50 if options.quick else 1)}
            for path in ("tcp", "shm")})))


if __name__ == "__main__":
    main()
