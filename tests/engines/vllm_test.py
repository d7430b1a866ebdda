"""vLLM's prefill and decode on two daemons give the answers of one engine."""

import urllib.error
from pathlib import Path

import pytest

from engine_support import (
    answer_of_both, computed_tokens, holds_no_blocks, new_salt, prefilled, prompts, text_of)
from npulink_testing import eventually

PROMPTS = prompts()


@pytest.fixture(scope="module")
def engines(site):
    prefill = site.start_engine(0, "--worker-extension-cls", "engine_support.WorkerExtension",
                                VLLM_SERVER_DEV_MODE="1", PYTHONPATH=str(Path(__file__).parent))
    decode = site.start_engine(1)
    prefill.wait_until_healthy()
    decode.wait_until_healthy()
    yield prefill, decode
    print(prefill.log.read_text()[-5000:], decode.log.read_text()[-5000:])


@pytest.fixture(scope="module")
def expected(engines):
    return [text_of(engines[0].complete(prompt, cache_salt=new_salt())) for prompt in PROMPTS]


def test_answers_are_one_engines_and_are_not_computed_again(engines, expected):
    prefill, decode = engines
    before = computed_tokens(decode)
    assert len(PROMPTS) == 20
    assert [answer_of_both(prefill, decode, prompt) for prompt in PROMPTS] == expected
    # Decode runs a prompt's last token itself, to sample from it.
    assert computed_tokens(decode) - before <= len(PROMPTS)
    assert decode.metric("vllm:npulink_loads_total") == len(PROMPTS)
    assert eventually(lambda: holds_no_blocks(prefill) and holds_no_blocks(decode))


def test_answers_differ_if_the_blocks_are_zeroed(engines, expected):
    prefill, decode = engines
    wrong = 0
    for prompt, answer in zip(PROMPTS[8:12], expected[8:12]):
        salt = new_salt()
        params = prefilled(prefill, prompt, cache_salt=salt)
        prefill.post("/collective_rpc", {"method": "zero_cache"})
        wrong += text_of(decode.complete(prompt, kv_transfer_params=params,
                                         cache_salt=salt)) != answer
    assert wrong == 4


def test_an_unchanged_router_works(site, engines, expected):
    router, salt = site.start_router(*engines), new_salt()
    before = computed_tokens(engines[1])
    assert [text_of(router.complete(prompt, cache_salt=salt)) for prompt in PROMPTS] == expected
    assert computed_tokens(engines[1]) - before <= len(PROMPTS)


def test_a_request_may_have_several_samples(engines, expected):
    prefill, decode = engines
    fields = {"cache_salt": new_salt(), "n": 3, "temperature": 1, "top_k": 1}
    params = prefilled(prefill, PROMPTS[10], **{**fields, "n": 1})
    answer = decode.complete(PROMPTS[10], kv_transfer_params=params, **fields)
    assert [choice["text"] for choice in answer["choices"]] == 3 * [expected[10]]


@pytest.mark.parametrize("spoil, words", [
    (lambda params, prompt: params["npulink"]["format"].update({"the model": "other"}),
     "the model is"),
    (lambda params, prompt: prompt.reverse(), "another prompt")])
def test_what_does_not_match_is_refused_by_name_and_released(engines, spoil, words):
    prefill, decode = engines
    prompt, salt = list(PROMPTS[9]), new_salt()
    params = prefilled(prefill, prompt, cache_salt=salt)
    spoil(params, prompt)
    with pytest.raises(urllib.error.HTTPError):
        decode.complete(prompt, kv_transfer_params=params, cache_salt=salt)
    assert words in decode.log.read_text()
    # The lease would take 30 s.
    assert eventually(lambda: holds_no_blocks(prefill) and holds_no_blocks(decode), timeout=15)


def test_parameters_of_another_connector_are_refused(engines):
    decode = engines[1]
    with pytest.raises(urllib.error.HTTPError):
        decode.complete(PROMPTS[3], kv_transfer_params={"do_remote_prefill": True})
    assert "does not come from a prefill" in decode.log.read_text()
    assert eventually(lambda: holds_no_blocks(decode))
