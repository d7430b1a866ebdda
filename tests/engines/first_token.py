"""Times a hand-over between vLLM engines, through npulink and NIXL in turns: first_token.py

deploy/engines/install must have filled .cache/engines.
"""

import statistics
import time
from pathlib import Path

from engine_support import INSTALLED, new_salt, prefilled, prompts, text_of
import serving

ROUNDS = 11
NIXL = {**serving.CONNECTOR, "kv_connector": "NixlConnector"}
PARTS = {"Prefill's answer to decode's first step": lambda times: times["all"] - times["inference"],
         "Of that, in decode's queue": lambda times: times["queue"],
         "Prefill's answer to the first token": lambda times: times["all"]}


def clocks(engine):
    return {name: engine.metric(f"vllm:request_{name}_time_seconds_sum")
            for name in ("queue", "inference")}


def hand_over(prefill, decode, prompt, salt):
    """Gives the answer, and decode's times in seconds."""
    before = clocks(decode)
    params = prefilled(prefill, prompt, cache_salt=salt)
    began = time.monotonic()
    answer = decode.complete(prompt, max_tokens=1, cache_salt=salt, kv_transfer_params=params)
    times = {"all": time.monotonic() - began}
    return text_of(answer), times | {name: now - before[name]
                                     for name, now in clocks(decode).items()}


def main():
    with serving.Site(INSTALLED) as site:
        site.start_daemons()
        pairs = {"npulink": [site.start_engine(node) for node in (0, 1)], "NIXL": [
            site.start_engine(node, connector=NIXL,
                              UCX_TLS="tcp", UCX_NET_DEVICES="lo", UCX_TCP_TX_SEG_SIZE="256k",
                              UCX_TCP_RX_SEG_SIZE="1m", VLLM_NIXL_SIDE_CHANNEL_HOST="127.0.0.1",
                              PYTHONPATH=str(Path(__file__).with_name("nixl_first")),
                              VLLM_NIXL_SIDE_CHANNEL_PORT=str(serving.free_port()))
            for node in (0, 1)]}
        for engine in [*pairs["npulink"], *pairs["NIXL"]]:
            engine.wait_until_healthy()

        prompt = max(prompts(), key=len)
        times: dict[str, list[dict[str, float]]] = {name: [] for name in pairs}
        for turn in range(-2, ROUNDS):
            answers = set()
            for name in sorted(pairs, reverse=turn % 2 == 0):
                prefill, decode = pairs[name]
                answer, taken = hand_over(prefill, decode, prompt, new_salt())
                answers.add(answer)
                if turn >= 0:
                    times[name].append(taken)
            assert len(answers) == 1
    print("| Part | npulink, ms | NIXL, ms | Ratio |\n|---|---|---|---|")
    for part, of in PARTS.items():
        ours, theirs = ([of(each) * 1000 for each in times[name]] for name in pairs)
        low, middle, high = statistics.quantiles(a / b for a, b in zip(ours, theirs))
        print(f"| {part} | {statistics.median(ours):.0f} | {statistics.median(theirs):.0f} | "
              f"{middle:.2f} ({low:.2f} to {high:.2f}) |")
    print("The target for the first is 0.6.")


if __name__ == "__main__":
    main()
