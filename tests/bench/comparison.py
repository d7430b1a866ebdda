"""Runs transfer_bench and service_bench on every case, and has comparison_page.py report them."""

import argparse
import contextlib
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import comparison_page
from comparison_page import MTUS, PIECE_SIZES, Results

ROOT = Path(__file__).resolve().parents[2]
ADDRESSES = "192.0.2.1", "192.0.2.2"


def ip(command: str) -> None:
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def two_hosts(mtu: int, reno: bool) -> Iterator[list[str]]:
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
            if reno:
                ip(f"-n {name} route change 192.0.2.0/24 dev cable congctl reno")
        # UCX overlooks a cable until the kernel has noticed that it is plugged in.
        time.sleep(1.5)
        yield [names[0], ADDRESSES[0], names[1], ADDRESSES[1]]


def lines_of(program: Path, *arguments: object) -> list[list[str]]:
    print(program.name, *arguments, file=sys.stderr)
    output = subprocess.check_output([str(program), *map(str, arguments)], text=True)
    return [line.split() for line in output.splitlines()]


def measure(build: Path, quick: bool) -> Results:
    results: Results = {"transfers": {}, "service": {}}

    def transfer(path: str, workload: str, memory: str = "device", *hosts: str) -> None:
        transport = path[:3]
        if transport == "tcp":
            rivals = "socket,ucx,ucx-tuned"
        else:
            rivals = "streaming,ucx" if memory == "device" else "streaming,ucx,ucx-tuned"
        named = not workload.isdigit()
        pool_mib = (64 if named else max(int(workload) >> 12, 1)) if quick else 1100
        runs = 1 if quick else 7 if named and not hosts else 5
        results["transfers"][f"{path} {workload} {memory}"] = {
            f"{name} {operation}": {"cpu": float(cpu), "runs": [float(run) for run in speeds]}
            for name, operation, cpu, *speeds in lines_of(
                build / "tests/transfer_bench", workload, transport, memory, pool_mib, runs, rivals,
                *hosts)}

    for path in "tcp", "shm":
        results["service"][path] = {name: float(value) for name, value in lines_of(
            build / "tests/service_bench", path, 50 if quick else 1)}
        for workload in ["r1", "4096"] if quick else ["r1", "glm5", *map(str, PIECE_SIZES)]:
            transfer(path, workload)
        transfer(path, "r1", "private")
    if os.geteuid() != 0:
        print("Leaving out the runs between namespaces, which need root.", file=sys.stderr)
        return results
    for mtu, reno in [(MTUS[0], True)] if quick else itertools.product(MTUS, (False, True)):
        with two_hosts(mtu, reno) as hosts:
            transfer(f"tcp-{mtu}{'-reno' * reno}", "r1", "device", *hosts)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", metavar="FOLDER",
                        help="where performance.md is, and its chart goes")
    parser.add_argument("--quick", action="store_true",
                        help="a few tiny runs, which only show that it works")
    parser.add_argument("--reuse", action="store_true",
                        help="report the last full measurement again")
    options = parser.parse_args()
    saved = options.build / "comparison.json"
    results = json.loads(saved.read_text()) if options.reuse else measure(options.build,
                                                                          options.quick)
    if not options.quick:
        saved.write_text(json.dumps(results))
    print(comparison_page.rewrite(options.docs, results))


if __name__ == "__main__":
    main()
