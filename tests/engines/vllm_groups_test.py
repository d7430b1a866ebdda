"""Models with several cache groups, and pipeline stages."""

import os
import subprocess
from pathlib import Path

import pytest

from engine_support import (
    INSTALLED, answer_of_both, computed_tokens, holds_no_blocks, new_salt, prefilled, prompts,
    text_of)
from npulink_testing import eventually

WINDOW = 64
# With these, the window's edge falls just before, on and just after that of a block.
PROMPTS = prompts() + [prompts()[12][:WINDOW + 32 + shift] for shift in (-2, -1, 0, 1)]


@pytest.mark.parametrize("kind, stages", [("window", 2), ("state", 1)])
def test_answers_are_one_engines(site, tmp_path, kind, stages):
    subprocess.run([INSTALLED / "bin/python", Path(__file__).with_name("tiny_model.py"), kind,
                    str(WINDOW), tmp_path], env={**os.environ, "PYTHONPATH": ""}, check=True)
    prefill = site.start_engine(
        0, "--pipeline-parallel-size", stages, "--worker-extension-cls", "engine_support.Saboteur",
        model=tmp_path, VLLM_SERVER_DEV_MODE="1", PYTHONPATH=str(Path(__file__).parent))
    decode = site.start_engine(1, model=tmp_path)
    try:
        prefill.wait_until_healthy()
        decode.wait_until_healthy()
        expected = [text_of(decode.complete(prompt, cache_salt=new_salt())) for prompt in PROMPTS]
        before = computed_tokens(decode)
        assert [answer_of_both(prefill, decode, prompt) for prompt in PROMPTS] == expected
        assert computed_tokens(decode) - before <= len(PROMPTS)
        assert eventually(lambda: holds_no_blocks(prefill) and holds_no_blocks(decode))

        salt = new_salt()
        params = prefilled(prefill, PROMPTS[10], cache_salt=salt)
        prefill.post("/collective_rpc", {"method": "zero_cache"})
        answer = decode.complete(PROMPTS[10], kv_transfer_params=params, cache_salt=salt)
        assert text_of(answer) != expected[10]
    finally:
        for engine in prefill, decode:
            engine.kill()
            print(engine.log.read_text()[-5000:])
