"""Models with several cache groups, and pipeline stages."""

import os
import subprocess
from pathlib import Path

import pytest

from engine_support import INSTALLED, computed_tokens, holds_no_blocks, new_salt, prefilled, prompts
from npulink_testing import eventually

WINDOW = 64
# With these, the window's edge falls just before, on and just after that of a block.
PROMPTS = prompts() + [prompts()[12][:WINDOW + 32 + shift] for shift in (-3, -2, -1, 0)]


def tokens_of(engine, prompt, **fields):
    answer = engine.complete(prompt, return_token_ids=True, ignore_eos=True, **fields)
    return answer["choices"][0]["token_ids"]


@pytest.mark.parametrize("kind, stages", [("window", 2), ("state", 1)])
def test_answers_are_one_engines(site, tmp_path, kind, stages):
    subprocess.run([INSTALLED / "bin/python", Path(__file__).with_name("tiny_model.py"), kind,
                    str(WINDOW), tmp_path], env={**os.environ, "PYTHONPATH": ""}, check=True)
    prefill = site.start_engine(
        0, "--pipeline-parallel-size", stages, "--worker-extension-cls",
        "engine_support.WorkerExtension", model=tmp_path, VLLM_SERVER_DEV_MODE="1",
        PYTHONPATH=str(Path(__file__).parent))
    decode = site.start_engine(1, model=tmp_path)
    try:
        prefill.wait_until_healthy()
        decode.wait_until_healthy()
        if stages > 1:
            prefill.post("/collective_rpc", {"method": "make_stage_inputs"})
        # The kernels of a prompt's last token round differently from those of an answer's first. So
        # one engine's first token joins the prompt, and both ways do the same arithmetic.
        salt = new_salt()
        alone = [tokens_of(decode, prompt, max_tokens=13, cache_salt=salt) for prompt in PROMPTS]
        before = computed_tokens(decode)
        for prompt, (first, *rest) in zip(PROMPTS, alone):
            params = prefilled(prefill, prompt + [first])
            assert tokens_of(decode, prompt + [first], kv_transfer_params=params) == rest
        assert computed_tokens(decode) - before <= len(PROMPTS)
        assert eventually(lambda: holds_no_blocks(prefill) and holds_no_blocks(decode))

        salt, prompt = new_salt(), PROMPTS[10] + alone[10][:1]
        params = prefilled(prefill, prompt, cache_salt=salt)
        prefill.post("/collective_rpc", {"method": "zero_cache"})
        assert tokens_of(decode, prompt, kv_transfer_params=params,
                         cache_salt=salt) != alone[10][1:]
    finally:
        for engine in prefill, decode:
            engine.kill()
            print(engine.log.read_text())
