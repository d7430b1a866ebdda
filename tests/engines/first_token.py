"""Times the first token through npulink and through NIXL, in turns: first_token.py

deploy/engines/install must have filled .cache/engines.
"""

import statistics
import time
from pathlib import Path

from engine_support import INSTALLED, new_salt, prefilled, prompts, text_of
import serving

ROUNDS = 20
NIXL = {**serving.CONNECTOR, "kv_connector": "NixlConnector"}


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

        print("| Prompt tokens | Part | npulink, ms | NIXL, ms | Ratio |\n|---|---|---|---|---|")
        for prompt in prompts()[9], prompts()[12]:
            times: dict[str, list[tuple[float, float]]] = {name: [] for name in pairs}
            for turn in range(-2, ROUNDS):
                answers = set()
                for name in sorted(pairs, reverse=turn % 2 == 0):
                    (prefill, decode), salt, began = pairs[name], new_salt(), time.monotonic()
                    params = prefilled(prefill, prompt, cache_salt=salt)
                    between = time.monotonic()
                    answers.add(text_of(decode.complete(prompt, max_tokens=1, cache_salt=salt,
                                                        kv_transfer_params=params)))
                    if turn >= 0:
                        times[name].append((time.monotonic() - began, time.monotonic() - between))
                assert len(answers) == 1
            for index, part in enumerate(["All", "Decode's"]):
                ours, theirs = ([each[index] * 1000 for each in times[name]] for name in pairs)
                low, middle, high = statistics.quantiles(a / b for a, b in zip(ours, theirs))
                print(f"| {len(prompt)} | {part} | {statistics.median(ours):.0f} | "
                      f"{statistics.median(theirs):.0f} | {middle:.2f} ({low:.2f} to {high:.2f}) |")


if __name__ == "__main__":
    main()
