"""Prompts, and what a router does with them, for the tests of real engines."""

import itertools
import random
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
sys.path.append(str(SOURCE / "deploy/engines"))
INSTALLED = SOURCE / ".cache/engines"
_salts = itertools.count()


def prompts():
    """They are token ids: short ones, long ones, whole blocks, and some that share a prefix."""
    draw = random.Random(17)
    tokens = [draw.randrange(256, 20000) for _ in range(5000)]
    alone = [tokens[200 * index:][:length] for index, length in enumerate(
        [1, 2, 5, 17, 31, 32, 33, 64, 65, 100, 257, 500, 900])]
    shapes = [(200, 3), (200, 40), (192, 0), (64, 1), (96, 32), (200, 3), (300, 9)]
    return alone + [tokens[4000:][:shared] + tokens[3000 + 50 * index:][:own]
                    for index, (shared, own) in enumerate(shapes)]


def text_of(answer):
    return answer["choices"][0]["text"]


def new_salt():
    """A request with it finds nothing in the prefix cache."""
    return f"salt {next(_salts)}"


def prefilled(prefill, prompt, **fields):
    return prefill.complete(prompt, **{**fields, "max_tokens": 1},
                            kv_transfer_params={"do_remote_decode": True})["kv_transfer_params"]


def answer_of_both(prefill, decode, prompt, **fields):
    return text_of(decode.complete(prompt, kv_transfer_params=prefilled(prefill, prompt, **fields),
                                   **fields))


def computed_tokens(engine):
    return engine.metric("vllm:prompt_tokens_by_source_total", "local_compute")


def holds_no_blocks(engine):
    # The gauge moves only when the engine steps.
    engine.complete([1], max_tokens=1)
    return engine.metric("vllm:kv_cache_usage_perc") == 0


class WorkerExtension:
    """vLLM adds this to its workers."""

    def zero_cache(self):
        for layer in getattr(self, "model_runner").kv_caches:
            for part in layer if isinstance(layer, (list, tuple)) else [layer]:
                part.zero_()

    def make_stage_inputs(self):
        """vLLM's CPU back end makes these only in the warm-up, which --enforce-eager skips."""
        runner = getattr(self, "model_runner")
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            runner.max_num_tokens, runner.dtype, runner.device)
