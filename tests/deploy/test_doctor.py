"""`soakfs doctor`. The tests assert its verdicts, which are far apart, and no time."""

import os
import signal
import subprocess

from harness.paths import soakfs_binary
from mounted.rig import write_tree
from mounted.system import ANA, wait_until
from mounted.test_commands import refuse_io_uring, soakfs


def doctor(rig, path=None, **kwargs):
    result = soakfs("doctor", path or rig.path, "--config", "/dev/null", f"-odir={rig.cache}", **kwargs)
    report, _, advice = result.stdout.partition("# Advised")
    assert not list(rig.folder.rglob(".soakfs-doctor*")) and not rig.cache.exists()
    return result, report, "#" + advice


def test_share_with_latency(rig):
    rig.start_share().set_latency(5)
    result, report, advice = doctor(rig)
    assert result.returncode == 0 and "bound by latency" in report and "iops" not in advice
    assert float(report.partition("a round trip takes ")[2].split()[0]) >= 5
    for subject in "create", "bulk read", "typical install", "FUSE", "passthrough", "state folder", "Kerberos":
        assert subject in report
    assert os.listdir(rig.backing) == []


def test_share_with_an_iops_cap(rig):
    rig.start_share().set_iops(500)
    _, report, advice = doctor(rig)
    assert int(report.partition("IOPS cap of about ")[2].split(":")[0]) < 600
    assert "iops = " in advice


def test_busy_machine_is_not_taken_for_a_cap(rig):
    rig.start_share().set_latency(1)
    core = {min(os.sched_getaffinity(0))}

    def confine():
        os.sched_setaffinity(0, core)
        os.nice(15)

    with subprocess.Popen(["sh", "-c", "while :; do :; done"], preexec_fn=confine) as rival:
        try:
            assert "iops" not in doctor(rig, preexec_fn=lambda: (confine(), os.nice(4)))[2]
        finally:
            rival.kill()


def test_local_disk(rig):
    _, report, _ = doctor(rig, rig.backing, preexec_fn=refuse_io_uring)
    assert "as fast as a local disk" in report and "threads will publish" in report


def test_advice_is_a_config_with_bypass_rules(rig):
    shards = {f"team/web crawl/{number}.parquet": b"" for number in range(6)}
    others = {"Datasets/a": b"", "models/a": b"", "ana/app/pyproject.toml": b"", "ana/datasets/setup.py": b""}
    write_tree(rig.backing, shards | others)
    (rig.folder / "advice").write_text(doctor(rig, rig.backing)[2])
    printed = soakfs("config", "--config", rig.folder / "advice").stdout
    assert sorted(printed.split("\n[path ")[2:]) == [
        '"/team/web crawl"]\nmode = bypass\n',
        "/Datasets]\nmode = bypass\n",
        "/models]\ncache_data = yes\n",
    ]


def test_faults_are_named(node):
    node.rig.share.refuse_flock(True)
    result = node.sh("mkdir /mnt/vast/.soakfs; rm /dev/fuse; soakfs doctor /mnt/vast -o dir=/mnt/vast/cache", code=1)
    for words in "FAIL  FUSE", "FAIL  cache disk", "chmod 1777 /mnt/vast/.soakfs", "flock fails":
        assert words in result.stdout
    result = node.sh("soakfs doctor /mnt/vast -o dir=/run/cache", code=1, user=ANA)
    assert "Permission denied" in result.stderr and "in memory" in result.stdout


def test_live_mount_is_left_alone(node):
    node.mount_held()
    node.rig.share.set_latency(2)
    node.sh("mkdir /mnt/pod; mount --bind /mnt/vast /mnt/pod")
    report = node.sh("soakfs doctor /mnt/vast").stdout
    assert "These figures are of the share beneath it" in report and "bound by latency" in report
    for said in node.sh("soakfs doctor /mnt/pod").stdout, node.sh("soakfs doctor /mnt/vast", None, ANA).stdout:
        assert "run this as root on the node" in said and "nothing to add" not in said
    assert (node.status()["absorbed"], os.listdir(node.backing)) == (0, [])


def test_interrupted_doctor_clears_up(rig):
    rig.start_share().set_latency(5)
    process = subprocess.Popen([soakfs_binary(), "doctor", rig.path, f"-odir={rig.cache}"])
    wait_until(lambda: list(rig.backing.glob("*/*")), "its first file")
    process.terminate()
    assert (process.wait(), os.listdir(rig.backing)) == (-signal.SIGTERM, [])
