"""The files of deploy/container, as far as they can be run with no image and no cluster."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import kubernetes.client  # type: ignore[import]
import pytest
import yaml  # type: ignore[import]

from npulink_testing import BUILD, PATIENCE, SOURCE, eventually, run
from sandbox import sandbox, skip_without_namespaces

FOLDER = SOURCE / "deploy/container"
DOCKERFILE = (FOLDER / "Dockerfile").read_text()
DAEMON_SET = yaml.safe_load((FOLDER / "daemonset.yaml").read_text())
POD = yaml.safe_load((FOLDER / "example-pod.yaml").read_text())
NODE_IP = "127.0.0.1"


def check_fields(value, kind):
    """Against the model of Kubernetes' own client, whose classes refuse a missing field."""
    if found := re.fullmatch(r"list\[(\w+)\]", kind):
        assert isinstance(value, list)
        for item in value:
            check_fields(item, found[1])
    elif kind == "dict(str, str)":
        assert all(isinstance(item, str) for item in value.values())
    elif model := getattr(kubernetes.client, kind, None):
        names = {key: name for name, key in model.attribute_map.items()}
        model(**{names[key]: item for key, item in value.items()})
        for key, item in value.items():
            check_fields(item, model.openapi_types[names[key]])
    else:
        assert type(value).__name__ == kind


def run_step(word, folder, suffix=""):
    """The Dockerfile's one step that has the word."""
    [step] = [step for step in re.findall(r"^RUN (.*)", DOCKERFILE, re.MULTILINE) if word in step]
    subprocess.run(step + suffix, shell=True, cwd=folder, check=True)


@pytest.fixture(scope="module", name="stage")
def stage_fixture(tmp_path_factory):
    """The first stage's folder, with this build in place of one of its own."""
    folder = tmp_path_factory.mktemp("stage")
    (folder / "build").symlink_to(BUILD)
    (folder / "deploy").symlink_to(SOURCE / "deploy")
    run_step("--install", folder)
    return folder


class Node:
    """Runs a pod's container with the volumes, user, groups and capabilities that it asks for."""

    def __init__(self, stage, folder):
        self._prefix = stage / "staged/usr"
        self._volumes = {"/run/npulink": folder / "socket", "npulink": folder / "config",
                         "npulink-key": folder / "key"}
        for volume in self._volumes.values():
            volume.mkdir(mode=0o755)
        run(BUILD / "bin/npulinkd", "--make-key", "--cluster-key", folder / "key/cluster.key")
        # The daemon must find itself as the second node. Nothing links to the first.
        (folder / "config/numa_config.json").write_text(run(
            BUILD / "bin/npulink", "config", "init", "--hosts", f"192.0.2.1,{NODE_IP}").stdout)

    def command(self, pod, command=None):
        [container] = pod["containers"]
        environment = [f"{variable['name']}={self._field(variable['valueFrom']['fieldRef'])}"
                       for variable in container.get("env", [])]
        return [*sandbox("--as-pid-1", "--ro-bind", self._prefix, "/usr/local",
                         *self._mounts(pod, container), "--remount-ro", "/"),
                *self._privileges(pod["securityContext"], container["securityContext"]),
                "env", "-i", "PATH=/usr/local/bin:/usr/bin",
                "PYTHONPATH=/usr/local/lib/python3/dist-packages", *environment,
                *(command or container["command"])]

    def _field(self, reference):
        return {"status.hostIP": NODE_IP}[reference["fieldPath"]]

    def _mounts(self, pod, container):
        for mount in container["volumeMounts"]:
            [volume] = [volume for volume in pod["volumes"] if volume["name"] == mount["name"]]
            if secret := volume.get("secret"):
                key = secret["secretName"]
                (self._volumes[key] / "cluster.key").chmod(secret.get("defaultMode", 0o644))
            else:
                key = volume.get("hostPath", {}).get("path") or volume["configMap"]["name"]
            yield from ("--dir", Path(mount["mountPath"]).parent,
                        "--ro-bind" if mount.get("readOnly") else "--bind", self._volumes[key],
                        mount["mountPath"])

    def _privileges(self, of_pod, of_container):
        groups = [of_pod["runAsGroup"], *of_pod.get("supplementalGroups", [])]
        added = "".join(f",+{name.lower()}" for name in of_container["capabilities"].get("add", []))
        return ["setpriv", f"--reuid={of_pod['runAsUser']}", f"--regid={groups[0]}",
                "--groups=" + ",".join(map(str, groups)), "--inh-caps=-all",
                f"--bounding-set=-all{added}", "--no-new-privs"]


@pytest.mark.parametrize("manifest", [DAEMON_SET, POD], ids=lambda manifest: manifest["kind"])
def test_a_manifest_has_only_fields_that_kubernetes_knows(manifest):
    check_fields(manifest, "V1" + manifest["kind"])
    with pytest.raises(KeyError):
        check_fields({**manifest, "metadata": {"nmae": "x"}}, "V1" + manifest["kind"])


def test_the_patch_for_ascend_makes_the_daemon_privileged():
    patch = yaml.safe_load((SOURCE / "deploy/container/ascend-patch.yaml").read_text())
    [container] = patch["spec"]["template"]["spec"]["containers"]
    assert container["name"] == DAEMON_SET["spec"]["template"]["spec"]["containers"][0]["name"]
    # Kubernetes refuses a privileged container that forbids escalation. A null deletes a field.
    assert container["securityContext"].pop("capabilities") is None
    assert container["securityContext"] == {"privileged": True, "allowPrivilegeEscalation": True}
    check_fields(patch["spec"]["template"]["spec"], "V1PodSpec")


def test_the_build_context_holds_all_that_the_build_reads(tmp_path):
    for name in re.findall(r"^!(.*)", (SOURCE / ".dockerignore").read_text(), re.MULTILINE):
        subprocess.run(["cp", "-R", SOURCE / name, tmp_path], check=True)
    run_step("cmake -S", tmp_path)
    # Ninja then lists the target's inputs, and builds nothing.
    run_step("--target", tmp_path, " -- -t inputs > inputs.txt")
    sources = [Path(line) for line in (tmp_path / "inputs.txt").read_text().splitlines()
               if line.startswith(str(tmp_path)) and not line.startswith(f"{tmp_path}/build/")]
    assert sources and all(map(Path.exists, sources))


def test_the_image_gets_the_libraries_and_no_build_tool(stage):
    run_step("needed-packages staged", stage)
    packages = (stage / "needed-packages.txt").read_text().split()
    assert {"libc6", "libibverbs1", "libxxhash0"} <= set(packages)
    assert any(name.startswith("libgrpc++") for name in packages)
    assert not any(name.endswith("-dev") for name in packages)


def test_the_example_pod_transfers_through_the_daemon_set(stage, tmp_path):
    skip_without_namespaces()
    if os.geteuid() != 0:
        pytest.skip("only root can take on the pods' users")
    node = Node(stage, tmp_path)
    daemon_pod = DAEMON_SET["spec"]["template"]["spec"]
    [container] = daemon_pod["containers"]

    def passes(hook):
        return run(*node.command(daemon_pod, hook["exec"]["command"])).returncode == 0

    assert not passes(container["livenessProbe"])
    daemon = subprocess.Popen(node.command(daemon_pod))
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
    try:
        assert eventually(lambda: passes(container["readinessProbe"]))
        status = run(*node.command(daemon_pod, ["npulink", "status", "--json"]))
        assert json.loads(status.stdout)["node"]["node_id"] == 1

        example = run(*node.command(POD["spec"]))
        assert example.returncode == 0, example.stderr
        assert example.stdout == f"pulled and verified a block from {NODE_IP}:7000\n"
        outsider: dict = {**POD["spec"]["securityContext"], "supplementalGroups": []}
        assert "group" in run(*node.command({**POD["spec"], "securityContext": outsider})).stderr

        assert passes(container["livenessProbe"])
        os.kill(int(children.read_text()), signal.SIGTERM)
        assert daemon.wait(PATIENCE) == 0
    finally:
        if daemon.poll() is None:
            os.kill(int(children.read_text()), signal.SIGKILL)
            daemon.wait()
