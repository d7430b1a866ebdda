"""Runs daemons, vLLM engines and a router on this machine. As a program, it is the demo.

Usage: serving.py FOLDER, where deploy/engines/install has installed.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "distilbert/distilgpt2"
CONNECTOR = {"kv_connector": "NpulinkConnector", "kv_role": "kv_both"}
# With these, several engines fit on a small CPU.
SMALL_FLAGS = ["--dtype", "float32", "--enforce-eager", "--block-size", 32,
               "--kv-cache-memory-bytes", 256 << 20]
CPU_ENVIRONMENT = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_OMP_THREADS_BIND": "nobind",
                   "OMP_NUM_THREADS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo",
                   "VLLM_NO_USAGE_STATS": "1"}
# Proxies are for other hosts.
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Process:
    """A program with its children. Its output goes to a file."""

    def __init__(self, log: Path, command: list[str], environment: dict[str, str],
                 port: int = 0) -> None:
        self.log = log
        self.url = f"http://127.0.0.1:{port}"
        self._command = command
        self._environment = {**os.environ, "PYTHONPATH": "", **environment}
        self.start()

    def start(self) -> None:
        with self.log.open("a") as output:
            self._popen = subprocess.Popen(self._command, env=self._environment, stdout=output,
                                           stderr=output, start_new_session=True)

    def kill(self) -> None:
        if self._popen.returncode is None:
            os.killpg(self._popen.pid, signal.SIGKILL)
            self._popen.wait()

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + 600
        while self._popen.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if ready():
                    return
            time.sleep(0.2)
        raise RuntimeError(f"{self._command[0]} did not start:\n{self.log.read_text()[-6000:]}")

    def wait_until_healthy(self) -> None:
        self.wait_until(lambda: _http.open(f"{self.url}/health", timeout=5).status == 200)

    def post(self, path: str, body: dict[str, Any], timeout: float = 120) -> Any:
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(),
                                         {"Content-Type": "application/json"})
        with _http.open(request, timeout=timeout) as response:
            return json.loads(response.read() or "null")

    def complete(self, prompt: str | list[int], timeout: float = 120, **fields: Any) -> Any:
        return self.post("/v1/completions",
                         {"prompt": prompt, "temperature": 0, "max_tokens": 12, **fields}, timeout)

    def metric(self, name: str, label: str = "") -> float:
        with _http.open(f"{self.url}/metrics", timeout=60) as response:
            values = re.findall(rf"^{name}\{{.*{label}.*\}} (\S+)$", response.read().decode(), re.M)
        return sum(map(float, values))


class Site(contextlib.ExitStack):
    """Two nodes on loopback. Leaving it ends all that it has started."""

    def __init__(self, installed: Path) -> None:
        super().__init__()
        self._bin = installed / "bin"
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._logs = 0
        self.daemons: list[Process] = []

    def start_daemons(self) -> None:
        config = self._folder / "numa_config.json"
        config.write_text(json.dumps({"cluster": [{
            "cluster_nodes": [{"node_id": node, "node_type": "host", "port": free_port(),
                               "ipaddr": f"127.0.0.{node + 1}",
                               "item_list": [{"item_id": 0, "device_id": 0}]} for node in (0, 1)],
            "nodes_topology": {"type": "star", "protocol": "TCP", "topos": []}}]}))
        for node in 0, 1:
            # Engines that start can keep two cores from a daemon for longer than the default.
            daemon = self._start(["npulinkd", "--socket", self.socket(node), "--config", config,
                                  "--node-id", node, "--peer-timeout", 60000],
                                 {"XDG_CONFIG_HOME": str(self._folder)})
            daemon.wait_until(Path(self.socket(node)).exists)
            self.daemons.append(daemon)

    def start_engine(self, node: int, *flags: object, connector: dict[str, Any] = CONNECTOR,
                     model: object = MODEL, **environment: str) -> Process:
        """It is not healthy yet."""
        port = free_port()
        return self._start(
            ["vllm", "serve", model, "--host", "127.0.0.1", "--port", port, *SMALL_FLAGS,
             "--kv-transfer-config", json.dumps(connector), *flags],
            {"NPULINK_SOCKET": self.socket(node), **CPU_ENVIRONMENT,
             "VLLM_CACHE_ROOT": str(self._folder), **environment}, port)

    def start_router(self, prefill: Process, decode: Process) -> Process:
        port = free_port()
        router = self._start(
            ["vllm-router", "--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode",
             decode.url, "--host", "127.0.0.1", "--port", port, "--prometheus-host", "127.0.0.1",
             "--prometheus-port", free_port()], {}, port)
        router.wait_until_healthy()
        return router

    def socket(self, node: int) -> str:
        return f"{self._folder}/node{node}.sock"

    def _start(self, command: list[object], environment: dict[str, str], port: int = 0) -> Process:
        self._logs += 1
        words = [f"{self._bin}/{command[0]}", *map(str, command[1:])]
        process = Process(self._folder / f"{self._logs}.log", words, environment, port)
        self.callback(process.kill)
        return process


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    prompt = "The cache of this prompt is computed on one node and read on another, because"
    with Site(Path(sys.argv[1])) as site:
        print("Starting two daemons, prefill, decode and a router. That takes a minute or two.")
        site.start_daemons()
        prefill, decode = site.start_engine(0), site.start_engine(1)
        prefill.wait_until_healthy()
        decode.wait_until_healthy()
        answer = site.start_router(prefill, decode).complete(prompt)
        print(f"Prompt: {prompt!r}\nAnswer: {answer['choices'][0]['text']!r}")
        print(f"npulink moved {decode.metric('vllm:npulink_loaded_bytes_total'):,.0f} bytes.")


if __name__ == "__main__":
    main()
