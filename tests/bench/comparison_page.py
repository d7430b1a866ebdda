"""Turns the results of comparison.py into the tables and the chart of docs/performance.md."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]

Results = dict[str, dict[str, dict[str, Any]]]

PIECE_SIZES = 584, 4096, 16384, 131072, 1048576
MTUS = 1500, 9000
BEGIN = "<!-- tests/bench/run writes from here... -->\n"
END = "<!-- ...to here. -->\n"
LIMITS = {"tcp": "bare socket", "shm": "two threads of streaming stores"}

# The least ratios to the best UCX and to the limit.
TARGETS: dict[str, tuple[float | None, float | None]] = {
    "tcp r1 device": (2, 1.5), "tcp glm5 device": (2, 1.5),
    "tcp 4096 device": (5, 0.9), "tcp 584 device": (5, None),
    "shm r1 device": (1.5, 0.85), "shm glm5 device": (1.5, 0.85),
    "shm 1048576 device": (1.5, 0.85), "shm 4096 device": (1.3, None),
    "tcp r1 private": (0.8, None), "shm r1 private": (0.7, None)}


def size(count: int) -> str:
    return (f"{count >> 20} MiB" if count >= 1 << 20 else f"{count >> 10} KiB" if count >= 1024
            else f"{count} B")


def contenders(case: dict[str, Any], operation: str) -> list[dict[str, Any]]:
    """npulink, the best UCX, and the limit."""
    ucx = [case[name] for name in (f"ucx {operation}", f"ucx-tuned {operation}") if name in case]
    return [case[f"npulink {operation}"], max(ucx, key=lambda one: median(one["runs"])),
            case.get("socket pull") or case["streaming pull"]]


def judged(ratio: float, least: float | None = None, most: float | None = None) -> str:
    if least is None and most is None:
        return f"{ratio:.2f}"
    met = (least is None or ratio >= least) and (most is None or ratio <= most)
    target = f"≥ {least}" if most is None else f"≤ {most}"
    return f"{ratio:.2f} ({target})" if met else f"**{ratio:.2f} (misses {target})**"


def transfer_rows(results: Results) -> Iterator[list[str]]:
    yield ["Case", "npulink", "Best UCX", "Limit", "To UCX", "To limit", "CPU s/GB"]
    for key, case in results["transfers"].items():
        path, workload, memory = key.split()
        if workload.isdigit() and key not in TARGETS:
            continue
        name = ", ".join([path.replace("-reno", ", Reno").replace("-", " at MTU "),
                          size(int(workload)) if workload.isdigit() else f"`{workload}`",
                          *(["`malloc`"] if memory == "private" else [])])
        for operation in "pull", "push":
            three = contenders(case, operation)
            ours, ucx, limit = speeds = [median(one["runs"]) for one in three]
            to_ucx, to_limit = TARGETS.get(key, (None, None))
            yield [f"{name}, {operation}",
                   *(f"{speed:.3g} ±{(max(one['runs']) - min(one['runs'])) / speed / 2:.0%}"
                     for speed, one in zip(speeds, three)),
                   judged(ours / ucx, to_ucx), judged(ours / limit, to_limit),
                   " / ".join(f"{one['cpu']:.2f}" for one in three)]


def service_column(path: str, of: dict[str, float]) -> dict[str, str]:
    def timed(name: str, yardstick: float, most: float | None) -> str:
        micro = of[name] * 1e6
        return f"{micro:,.{int(micro < 100)}f} µs: {judged(of[name] / yardstick, most=most)}"

    tcp = path == "tcp"
    column = {
        "A 4 KiB pull, to an empty gRPC round trip":
            timed("small_pull", of["grpc_round_trip"], None if tcp else 0.1),
        "The same, to a round trip of blocking sockets":
            judged(of["small_pull"] / of["socket_round_trip"], most=3 if tcp else None),
        "The same, to one of polled sockets":
            judged(of["small_pull"] / of["polled_round_trip"], most=3 if tcp else None)}
    for verb in "link", "unlink":
        column[f"One {verb}, to an empty gRPC round trip"] = timed(
            f"{verb}_1", of["grpc_beside_links"], 4)
        column[f"64 {verb}s in one call, to one"] = timed(f"{verb}_64", of[f"{verb}_1"], 5)
    column["A 4 KiB pull beside a bulk pull, p99, to 4 MiB of the bulk"] = timed(
        "small_beside_bulk_p99", (4 << 20) / of["bulk_beside_small"], 1)
    column["16 pairs together, to one pair"] = judged(of["all_pairs"] / of["one_pair"], least=0.9)
    column["Their largest share, to the least"] = judged(of["largest_over_least_share"], most=1.2)
    for what in "pieces", "links", "clients":
        column[f"Ten times the {what}: time; memory"] = "; ".join(
            judged(of[f"{what}_{cost}_10"] / max(of[f"{what}_{cost}_1"], 1e-9), most=12)
            for cost in ("time", "memory"))
    return column


def service_rows(results: Results) -> Iterator[list[str]]:
    shm, tcp = (service_column(path, results["service"][path]) for path in ("shm", "tcp"))
    yield ["Ratio", "shm", "tcp"]
    yield from ([name, shm[name], tcp[name]] for name in shm)


def table(rows: Iterator[list[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return header + "|---" * (header.count("|") - 1) + "|\n" + "".join(body)


def draw(results: Results, file: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "npulink", "font.size": 10,
                                "axes.spines.top": False, "axes.spines.right": False})
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, (path, limit) in zip(figure.subplots(1, 2), LIMITS.items()):
        cases = {piece: contenders(results["transfers"][key], "pull") for piece in PIECE_SIZES
                 if (key := f"{path} {piece} device") in results["transfers"]}
        lines = ("npulink", "#0b62a4", "o-"), ("best UCX", "#d9730d", "s-"), (limit, "#666", "--")
        for index, (label, colour, style) in enumerate(lines):
            runs = [three[index]["runs"] for three in cases.values()]
            axes.plot(list(cases), list(map(median, runs)), style, color=colour, label=label)
            axes.fill_between(list(cases), [min(each) for each in runs],
                              [max(each) for each in runs], color=colour, alpha=0.15, linewidth=0)
        axes.set_xscale("log")
        axes.set_xticks(PIECE_SIZES, [size(piece) for piece in PIECE_SIZES])
        axes.minorticks_off()
        axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
        axes.set(xlabel="piece size", ylabel="GB/s, pulling",
                 title="tcp, between two daemons" if path == "tcp" else "shm, within a node")
        axes.legend(frameon=False, loc="upper left")
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def rewrite(docs: Path, results: Results) -> str:
    """Gives the tables."""
    page = docs / "performance.md"
    before, rest = page.read_text().split(BEGIN)
    tables = f"{table(transfer_rows(results))}\n{table(service_rows(results))}"
    page.write_text(f"{before}{BEGIN}\n{tables}\n{END}{rest.split(END)[1]}")
    draw(results, docs / "performance.svg")
    return tables
