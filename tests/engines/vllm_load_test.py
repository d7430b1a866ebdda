"""Engines whose ranks differ, and engines under load while things fail."""

import concurrent.futures
import contextlib
import itertools
import random
import threading
import urllib.error

import pytest

from engine_support import (
    answer_of_both, computed_tokens, holds_no_blocks, new_salt, prefilled, prompts, text_of)
from npulink_testing import eventually
from serving import CONNECTOR

PROMPTS = prompts()
# Four of these fit the small cache at first, and do not once they have grown.
LOAD_PROMPTS = [PROMPTS[12][start:][:250] for start in range(0, 600, 100)]
LOAD_TOKENS = 60
SMALL_CACHE = "--num-gpu-blocks-override", 36


@pytest.fixture(scope="module")
def engines(site):
    connector: dict[str, object] = {**CONNECTOR}
    connector["kv_connector_extra_config"] = {"timeout": 15}
    one_rank = site.start_engine(0, connector=connector)
    two_ranks = site.start_engine(1, "--tensor-parallel-size", 2, *SMALL_CACHE, connector=connector)
    one_rank.wait_until_healthy()
    two_ranks.wait_until_healthy()
    yield one_rank, two_ranks
    print(one_rank.log.read_text()[-5000:], two_ranks.log.read_text()[-5000:])


@pytest.fixture(scope="module")
def expected(engines):
    return [text_of(engines[0].complete(prompt, cache_salt=new_salt())) for prompt in PROMPTS]


@pytest.mark.parametrize("first", [0, 1], ids=["1 to 2", "2 to 1"])
def test_tensor_parallel_sizes_may_differ(engines, expected, first):
    prefill, decode = engines[first], engines[1 - first]
    salt, before = new_salt(), computed_tokens(decode)
    assert [answer_of_both(prefill, decode, prompt, cache_salt=salt)
            for prompt in PROMPTS] == expected
    assert computed_tokens(decode) - before <= len(PROMPTS)
    assert eventually(lambda: holds_no_blocks(prefill) and holds_no_blocks(decode))


def test_serving_goes_on_through_failures(site, engines):
    prefill, decode = engines
    answers = [text_of(prefill.complete(prompt, max_tokens=LOAD_TOKENS, ignore_eos=True))
               for prompt in LOAD_PROMPTS]
    right, failed, stop = [], [], threading.Event()

    def client(seed):
        draw = random.Random(seed)
        for turn in itertools.takewhile(lambda _: not stop.is_set(), range(100_000)):
            index = draw.randrange(len(LOAD_PROMPTS))
            fields = {"cache_salt": new_salt(), "max_tokens": LOAD_TOKENS, "ignore_eos": True}
            try:
                params = prefilled(prefill, LOAD_PROMPTS[index], **fields)
                hangs_up = turn % 3 == 1
                with contextlib.suppress(*[TimeoutError] if hangs_up else []):
                    text = text_of(decode.complete(LOAD_PROMPTS[index], kv_transfer_params=params,
                                                   timeout=draw.uniform(0.001, 0.3) if hangs_up
                                                   else 300, **fields))
                    assert text == answers[index]
                    right.append(index)
            except (urllib.error.URLError, ConnectionError) as error:
                failed.append(error)
                stop.wait(1)

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(client, seed) for seed in range(6)]

        def serve_some():
            goal = len(right) + 8
            assert eventually(lambda: len(right) >= goal or any(each.done() for each in clients),
                              timeout=300)

        try:
            serve_some()
            assert not failed
            for daemon in site.daemons:
                daemon.kill()
                daemon.start()
                serve_some()
            prefill.kill()
            prefill.start()
            prefill.wait_until_healthy()
            serve_some()
        finally:
            stop.set()
        for each in clients:
            each.result()

    print(f"{len(right)} right answers and {len(failed)} errors")
    assert decode.metric("vllm:num_preemptions_total") > 0
    assert eventually(lambda: holds_no_blocks(prefill) and holds_no_blocks(decode), timeout=60)
