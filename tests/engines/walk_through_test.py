"""Follows docs/two-servers.md, with its commands as they are printed there."""

import contextlib
import json
import re
import shutil
import subprocess

import pytest
from engine_support import SOURCE, text_of
from machine import USER, Machine, shell, why_no_machine
from npulink_testing import BUILD

import serving

ADDRESSES = {"prefill-1": "192.0.2.1", "decode-1": "192.0.2.2"}
MODEL = SOURCE / ".cache/model"


def steps():
    """Each block of commands, with the servers that the text before it names last."""
    page = (SOURCE / "docs/two-servers.md").read_text()
    for text, commands in re.findall(r"(.*?)```sh\n(.*?)```", page, re.DOTALL):
        where = re.findall(r"[Oo]n\s+(both|`[\w-]+`)", text)[-1:]
        yield commands, [*ADDRESSES] if where == ["both"] else [name.strip("`") for name in where]


def furnish(machine, engines, key):
    """Gives it what the walk-through takes for granted: a user with sudo and ssh, and vLLM."""
    hosts = "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items())
    (machine.root / "etc/hosts").write_text(f"127.0.0.1 localhost\n{hosts}")
    (machine.root / f"etc/sudoers.d/{USER}").write_text(f"{USER} ALL=(ALL) NOPASSWD: ALL\n")
    small_cpu = " ".join(map(str, serving.SMALL_FLAGS))
    environment = " ".join(f"{name}={value}" for name, value in serving.CPU_ENVIRONMENT.items())
    machine.boot([engines, MODEL])
    machine.run(f"useradd --create-home --shell /bin/bash --uid 61000 --password '*' {USER}\n"
                "mkdir -p /etc/dropbear; systemd-run --quiet dropbear -F -R -s", user="root")
    # The engines' folder has npulink already, so a new environment gets all of it but that.
    machine.run(f"""mkdir -m 700 .ssh
        echo '{key.read_text()}' >.ssh/id_ed25519 && chmod 600 .ssh/id_ed25519
        ssh-keygen -y -f .ssh/id_ed25519 >.ssh/authorized_keys
        echo 'StrictHostKeyChecking accept-new' >.ssh/config
        {engines}/bin/python -m venv env
        for package in {engines}/lib/python3.12/site-packages/*; do
          [[ ${{package##*/}} =~ npulink|^hixl$|^llm_datadist$ ]] ||
            ln -sT $package env/lib/python3.12/site-packages/${{package##*/}} 2>/dev/null || true
        done
        ln -s {engines}/bin/vllm-router env/bin
        echo '#!/bin/sh' >env/bin/vllm && chmod +x env/bin/vllm
        echo '{environment} exec python {engines}/bin/vllm "$@" {small_cpu}' >>env/bin/vllm
        echo 'export PATH=~/env/bin:$PATH MODEL={MODEL} HF_HUB_OFFLINE=1' >.bash_profile""")


@pytest.fixture(name="servers")
def servers_fixture(installed, tmp_path):
    if reason := why_no_machine() or (BUILD != SOURCE / "build" and "the manual builds in build/"):
        pytest.skip(reason)
    subprocess.run([installed / "bin/python", "-c",
                    f"import huggingface_hub as hub; hub.snapshot_download('{serving.MODEL}', "
                    f"local_dir='{MODEL}', allow_patterns=['*.json', '*.txt', '*.safetensors'])"],
                   check=True)
    shell(f"chmod -R a+rX {MODEL}; ssh-keygen -q -t ed25519 -N '' -f {tmp_path}/key")
    with contextlib.ExitStack() as stack:
        machines = {name: stack.enter_context(Machine(name, tmp_path / name)) for name in ADDRESSES}
        for machine in machines.values():
            machine.mount()
            furnish(machine, installed, tmp_path / "key")
        first, second = machines.values()
        shell(f"ip link add eth0 netns {first.pid} type veth peer name eth0 netns {second.pid}")
        for name, machine in machines.items():
            machine.run(f"sudo ip address add {ADDRESSES[name]}/24 dev eth0\n"
                        "sudo ip link set eth0 up")
        yield machines
        for machine in machines.values():
            machine.run("sudo journalctl --no-pager -n 40 -u npulinkd; tail -n 30 *.log || true")


def test_two_bare_servers_serve_a_prompt_before_and_after_an_upgrade(servers):
    (build, _), *rest = steps()
    shell(build, cwd=SOURCE)
    for machine in servers.values():
        for pattern in "build/npulink_*.deb", "dist/npulink-*x86_64.whl":
            newest = max(SOURCE.glob(pattern), key=lambda path: path.stat().st_mtime)
            shutil.copy(newest, machine.root / "home" / USER)

    outputs = [servers[name].run(commands) for commands, names in rest for name in names
               if not commands.startswith("docker")]
    assert sum(output.endswith("All is well.\n") for output in outputs) == 3
    [served] = [output for output in outputs if '"choices"' in output]
    assert re.search(r"claim +done", served)

    [ask] = re.findall(r"curl .*?}'", "".join(commands for commands, _ in rest), re.DOTALL)
    again = json.loads(servers["decode-1"].run(ask))
    alone = json.loads(servers["prefill-1"].run(ask.replace(":9000", ":8000")))
    assert text_of(again) == text_of(json.JSONDecoder().raw_decode(served)[0]) == text_of(alone)
    for machine, role in zip(servers.values(), ["offer", "claim"]):
        [ended] = json.loads(machine.run(f"npulink handovers {again['id'][-32:]} --json"))
        assert (ended["role"], ended["outcome"]) == (role, "done")
        assert "VLLM::" in machine.run("npulink status")
