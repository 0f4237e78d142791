"""The image and the chart, under a real kubelet and containerd on a throwaway node."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from deploy.examples import example
from deploy.node import PATH
from harness.paths import REPOSITORY, work_dir
from mounted.rig import cannot_run, read_tree, run
from mounted.system import wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.deadline(600)]
PROGRAMS = f"{work_dir()}/kubernetes/bin:{work_dir()}/containerd"
CHART = REPOSITORY / "tools/kubernetes/chart"
HELD = "[flush]\ndelay = 600s\nmax_delay = 600s\n[path /research/held]\nmode = back\n"


@pytest.fixture
def cgroups(folder):
    """For each controller, a new cgroup below this process's own, which the cluster is to take for the root."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    made = {
        names: Path("/sys/fs/cgroup", names.removeprefix("name="), path[1:], folder.name)
        for names, path in own.items()
        if names
    }
    if not made:
        cannot_run("the test cluster needs cgroups of version 1")
    for path in made.values():
        path.mkdir()
        for setting in path.glob("cpuset.[cm][pe][um]s"):
            setting.write_text((path.parent / setting.name).read_text())
    yield made
    wait_until(
        lambda: not run("find", *made.values(), "-name", "tasks", "-exec", "cat", "{}", "+"), "the cluster to end"
    )
    run("find", *made.values(), "-depth", "-type", "d", "-delete")


@pytest.fixture
def cluster(cgroups, bare_node, packages):
    """Runs a script as the cluster's admin."""
    node = bare_node

    def admin(script, **kwargs):
        variables = {"PATH": f"{PROGRAMS}:{PATH}", "KUBECONFIG": "/etc/kubeconfig", "SOAKFS_WORK": work_dir()}
        return node.sh(f"cd /var/tmp\n{script}", timeout=240, **variables, **kwargs).stdout

    admin(f"ln -s {packages} build-package; ln -s {REPOSITORY}/tools tools")
    # Outside the node, since the first run downloads.
    command = example("kubernetes.md", "Build the image").replace("build-package", str(packages))
    command = command.replace("soakfs.tar", f"{node.rig.folder}/soakfs.tar").replace("$REPOSITORY:$TAG", "first")
    run("bash", "-ec", command, cwd=REPOSITORY)
    enter = "".join(f"echo $$ >{path}/cgroup.procs\n" for path in cgroups.values())
    mounts = "mount -t tmpfs tmpfs /sys/fs/cgroup\n" + "".join(
        f"mount --mkdir -t cgroup -o {names} cgroup /sys/fs/cgroup/{names.removeprefix('name=')}\n" for names in cgroups
    )
    node.file("/run/start").write_text(f"{mounts}{Path(__file__).with_name('cluster.sh')} {node.rig.folder}/soakfs.tar")
    try:
        admin(enter + "exec unshare --cgroup bash -e /run/start")
        yield admin
    finally:
        print(admin("kubectl get pods,events -A --request-timeout 5s", code=None))
        print(admin("tail -n 8 cluster/log/{kubelet,containerd,pods/*/*/*}", code=None))


def test_install_upgrade_and_drain(cluster, bare_node):
    node, admin = bare_node, cluster

    def follow(heading, tag="first"):
        admin(
            example("kubernetes.md", heading),
            REPOSITORY="localhost/soakfs",
            TAG=tag,
            IMAGE="localhost/soakfs:first",
            NODE="node",
        )

    def in_pod(script):
        return admin(f"kubectl exec -n research work -- sh -ec '{script}'")

    def status():
        return json.loads(in_pod("soakfs status /data --json"))

    def await_guard():
        owner = "kubectl get pods -n soakfs -l app.kubernetes.io/name={} -o jsonpath='{{..{}}}'"
        wait_until(
            lambda: admin(owner.format("soakfs-guard", "ownerReferences[0].uid"))
            == admin(owner.format("soakfs", "metadata.uid")),
            "the guard",
            timeout=90,
        )
        admin("kubectl wait -n soakfs --for condition=Ready pod/soakfs-guard-node")

    for name in "research", "research/held", "research/site-packages":
        (node.backing / name).mkdir()
        os.chown(node.backing / name, 1000, 1000)
    admin("kubectl create namespace research")
    admin("kubectl label namespace research pod-security.kubernetes.io/enforce=baseline")
    follow("Install the chart")
    follow("Use the share in a pod")
    admin("kubectl wait -n research --for condition=Ready pod/work --timeout 90s")
    in_pod("echo 1 >/data/site-packages/a.py; soakfs flush /data")
    assert status()["absorbed"] == 1 and (node.backing / "research/site-packages/a.py").stat().st_uid == 1000

    # An open file outlives the agent's pod, its guard and the daemon.
    in_pod("(exec 3>/data/open; until [ -e /data/go ]; do sleep 0.2; done; echo late >&3) >/dev/null 2>&1 &")
    await_guard()
    before = status()["pid"]
    node.file("/var/tmp/values.yaml").write_text(
        node.file("/var/tmp/values.yaml").read_text()
        + json.dumps({"config": HELD, "interval": 1})[1:-1].replace(', "', '\n"')
    )
    follow("Upgrade the chart", "second")
    await_guard()
    wait_until(lambda: status()["absorbing"], "absorbing to go on")
    assert status()["pid"] != before
    in_pod("touch /data/go; echo queued >/data/held/f")
    wait_until(lambda: (node.backing / "research/open").read_text() == "late\n", "the write to the open file")
    assert status()["pending_files"] == 1

    node.rig.share.set_latency(200)
    admin("kubectl delete pod -n research work --grace-period 1")
    assert "research/held/f" not in read_tree(node.backing)
    follow("Drain a node")
    assert read_tree(node.backing)["research/held/f"] == b"queued\n"
    node.rig.share.set_latency(0)
    on_node = "/var/lib/soakfs/.kubernetes/soakfs status /mnt/vast --json"
    assert not json.loads(admin("sleep 3; " + on_node))["absorbing"]
    admin("kubectl uncordon node")
    wait_until(lambda: json.loads(admin(on_node))["absorbing"], "absorbing to go on", timeout=90)


@pytest.mark.parametrize(
    ("values", "word"), [("", "set shares"), ("shares[0].path=vast", "path"), ("shares[0].paht=/a", "paht")]
)
def test_bad_values_are_named(packages, values, word):
    command = [work_dir() / "kubernetes/bin/helm", "template", CHART, *(["--set", values] if values else [])]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and word in result.stderr
