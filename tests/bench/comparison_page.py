"""Turns what comparison.py has measured into a report, and into docs/performance.md."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]

from comparison_cases import PUBLISHED, RIVALS, Case, Run, best, ratios, speeds

Results = dict[Case, list[Run]]

BEGIN = "<!-- tests/bench/run writes from here... -->\n"
END = "<!-- ...to here. -->\n"


def judged(ratio: float, least: float | None = None, most: float | None = None) -> str:
    if least is None and most is None:
        return f"{ratio:.2f}"
    met = (least is None or ratio >= least) and (most is None or ratio <= most)
    target = f"≥ {least}" if most is None else f"≤ {most}"
    return f"{ratio:.2f} ({target})" if met else f"**{ratio:.2f} (misses {target})**"


def medians(runs: list[Run]) -> dict[str, float]:
    """Gives npulink's speed, and each rival's at its best."""
    return {"npulink": median(speeds(runs, "npulink pull")), **{
        title: median(speeds(runs, best(runs, (kind,)))) for kind, title in RIVALS.items()
        if any(name.startswith(kind) for name in runs[0])}}


def published_rows(results: Results) -> Iterator[list[str]]:
    yield ["Case", "npulink", *RIVALS.values(), "To the best rival"]
    for case, runs in results.items():
        low, middle, high = ratios(runs, best(runs, tuple(RIVALS)))
        of = medians(runs)
        yield [case.title, *(f"{of[name]:.1f}" if name in of else ""
                             for name in ["npulink", *RIVALS.values()]),
               f"{middle:.2f} ({low:.2f} to {high:.2f})"]


def target_rows(results: Results) -> Iterator[list[str]]:
    yield ["Case", "To the best rival", "To the limit", "To npulink's memory"]
    for case, runs in results.items():
        first = next(each for other, each in results.items() if other.transport == case.transport)
        yield [case.title, judged(ratios(runs, best(runs, tuple(RIVALS)))[1], case.to_rival),
               judged(ratios(runs, best(runs, ("limit",)))[1], case.to_limit)
               if case.to_limit else "",
               judged(medians(runs)["npulink"] / medians(first)["npulink"], case.to_own_memory)
               if case.to_own_memory else ""]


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


def service_rows(service: dict[str, dict[str, float]]) -> Iterator[list[str]]:
    shm, tcp = (service_column(path, service[path]) for path in ("shm", "tcp"))
    yield ["Ratio", "shm", "tcp"]
    yield from ([name, shm[name], tcp[name]] for name in shm)


def table(rows: Iterator[list[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return header + "|---" * (header.count("|") - 1) + "|\n" + "".join(body)


def draw(results: Results, file: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "npulink", "font.size": 10,
                                "axes.spines.top": False, "axes.spines.right": False})
    figure = Figure(figsize=(10, 4), layout="constrained")
    colours = {"npulink": "#0b62a4", "UCX": "#d9730d", "NIXL": "#5a9e4b", "Mooncake": "#888888"}
    for axes, on_one_node in zip(figure.subplots(1, 2), (False, True)):
        cases = {case.title.replace("`", "").replace(", ", "\n", 1): medians(runs)
                 for case, runs in results.items() if (case.transport == "shm") == on_one_node}
        for place, (name, colour) in enumerate(colours.items()):
            if all(name in of for of in cases.values()):
                axes.bar_label(axes.barh(
                    [row + (place - 1.5) / 5 for row in range(len(cases))],
                    [of[name] for of in cases.values()], 0.2, color=colour, label=name),
                    fmt="%.1f", padding=2, fontsize=8)
        axes.set_yticks(range(len(cases)), list(cases))
        axes.invert_yaxis()
        axes.set_xlabel("GB/s")
    figure.axes[1].legend(frameon=False, loc="lower right")
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def rewrite(docs: Path, results: Results) -> None:
    results = {case: runs for case, runs in results.items() if case in PUBLISHED}
    page = docs / "performance.md"
    before, rest = page.read_text().split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n{table(published_rows(results))}\n{END}{rest.split(END)[1]}")
    draw(results, docs / "performance.svg")
