"""The real Mooncake, and vLLM's own MooncakeConnector over npulink."""

import json
import subprocess
import sys

from engine_support import SOURCE, computed_tokens, new_salt, prompts, text_of
from serving import free_port


def test_the_real_package_gives_the_results_that_ours_is_held_to(installed):
    calls = SOURCE / "tests/conformance/mooncake_calls.py"
    finished = subprocess.run(
        [installed / "bin/python", calls, "127.0.0.1", "127.0.0.1"], capture_output=True, text=True,
        env={"MC_FORCE_TCP": "1", "MC_TRANSFER_TIMEOUT": "5"}, timeout=300)
    assert (finished.returncode, finished.stdout) == (0, ""), finished.stderr


def test_answers_are_one_engines(site, installed, tmp_path):
    # MooncakeConnector asks torch for the current accelerator, which raises on a CPU.
    (tmp_path / "sitecustomize.py").write_text(
        "import torch\ntorch.accelerator.current_device_index = lambda: 0\n")
    port = free_port()
    path = [subprocess.check_output(
        [installed / "bin/python", "-m", "npulink.mooncake", sys.executable, "-c",
         "import os; print(os.environ['PYTHONPATH'], end='')"], env={"LANG": "C"}, text=True),
        str(tmp_path)]
    prefill, decode = (site.start_engine(
        node, connector={"kv_connector": "MooncakeConnector", "kv_role": role, "engine_id": role},
        PYTHONPATH=":".join(path), VLLM_HOST_IP=f"127.0.0.{node + 1}",
        VLLM_MOONCAKE_BOOTSTRAP_PORT=str(port))
        for node, role in enumerate(["kv_producer", "kv_consumer"]))
    try:
        prefill.wait_until_healthy()
        decode.wait_until_healthy()
        expected = [text_of(decode.complete(prompt, cache_salt=new_salt())) for prompt in prompts()]
        before, answers = computed_tokens(decode), []
        for number, prompt in enumerate(prompts()):
            transfer = f"request {number}"
            prefill.complete(prompt, max_tokens=1,
                             kv_transfer_params={"transfer_id": transfer, "do_remote_decode": True})
            answers.append(text_of(decode.complete(prompt, kv_transfer_params={
                "transfer_id": transfer, "do_remote_prefill": True,
                "remote_engine_id": "kv_producer",
                "remote_bootstrap_addr": f"http://127.0.0.1:{port}"})))
        assert answers == expected
        assert computed_tokens(decode) - before <= len(expected)
        links = subprocess.check_output(
            [installed / "bin/npulink", "--socket", site.socket(0), "links", "--json"])
        assert len(json.loads(links)) == 1
    finally:
        print(prefill.log.read_text(), decode.log.read_text())
