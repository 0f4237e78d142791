"""The hooks, alone and under a real Slurm of one node."""

import errno
import os
import shutil

import pytest

from deploy import project
from deploy.examples import example
from mounted.rig import cannot_run, names, read_tree
from mounted.system import ANA, BEN, wait_until

HOOKS = "/usr/local/share/soakfs/slurm"
SLURM_CONFIG = """
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=node Default=YES State=UP
"""


def hook(node, name, user, seconds=""):
    return node.sh(
        f"env -i SLURM_JOB_ID=7 SLURM_JOB_UID={user.uid} {HOOKS}/{name} {seconds} 2>&1 | cat; exit $PIPESTATUS"
    )


@pytest.fixture
def queued(node):
    """Two users each have a file queued."""
    for user in ANA, BEN:
        node.rig.home(str(user.uid), user)
    node.mount_held()
    for user in ANA, BEN:
        node.sh(f"echo 1 >/mnt/vast/{user.uid}/f", user=user)


def test_epilog_flushes_the_jobs_user_alone(node, queued):
    assert hook(node, "epilog", ANA).stdout == ""
    assert list(read_tree(node.backing)) == [f"{ANA.uid}/f"]


def test_hooks_log_and_succeed_whatever_happens(node, queued):
    node.rig.share.fail("create", errno.EDQUOT)
    assert "soakfs-epilog: job 7: soakfs: cannot publish" in hook(node, "epilog", ANA).stdout
    node.rig.share.clear_faults()
    node.rig.share.hang()
    for name in "prolog", "epilog":
        assert "timed out" in hook(node, name, BEN, 1).stdout
    assert "SLURM_JOB_UID" in node.sh(f"env -i {HOOKS}/prolog").stderr


def test_prolog_recovers_the_jobs_user_alone(node):
    for user in ANA, BEN:
        node.rig.home(str(user.uid), user)
    # So slowly that the node is lost with its work shipped, and far from published.
    node.sh("soakfs mount /mnt/vast -o mode=back,delay=600s,iops=40")
    for user in ANA, BEN:
        node.sh(f"cd /mnt/vast/{user.uid}; mkdir tree; touch tree/{{1..400}}", user=user)
    node.sh("soakfs flush /mnt/vast --durable")
    node.kill_soakfs()
    for parcel in node.backing.glob(".soakfs/*/*"):
        os.utime(parcel, (0, 0))
    node.sh("soakfs mount /mnt/vast -o dir=/var/lib/soakfs/another-node")
    assert "published" in hook(node, "prolog", ANA).stdout
    assert [len(list(node.backing.glob(f"{user.uid}/tree/*"))) for user in (ANA, BEN)] == [400, 0]
    assert hook(node, "prolog", ANA).stdout == ""


def start_slurm(node):
    if not shutil.which("slurmctld", path="/usr/sbin"):
        cannot_run("Slurm is missing; run tools/install-deps")
    node.file("/etc/slurm/slurm.conf").write_text(SLURM_CONFIG)
    node.sh(f"ln -s /usr/local/share/soakfs /usr/share\n{example('install.md', 'With Slurm')}")
    # Slurm asks for the addresses that the node has, and loopback's own does not count.
    node.sh(f"""
        ip address add 127.0.0.2/8 dev lo
        echo '127.0.0.1 node localhost' >/run/hosts; mount --bind /run/hosts /etc/hosts
        echo 'ana:x:{ANA.uid}:{ANA.gid}::/mnt/vast/ana:/bin/sh' >>/etc/passwd; echo 'ana:x:{ANA.gid}:' >>/etc/group
        mkdir /run/munge /run/slurm-state /run/slurm-spool
        mungekey --create --keyfile /run/munge/key
        munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
    """)
    node.start("exec slurmctld -D")
    node.start("exec slurmd -D")
    wait_until(lambda: node.sh("sinfo -ho %T", code=None).stdout == "idle\n", "Slurm to start", timeout=60)


@pytest.mark.heavy
@pytest.mark.deadline(180)
def test_job_straight_after_uv_sync_finds_the_venv_on_the_plain_share(node):
    node.rig.home("ana", ANA)
    home = node.backing / "ana"
    project.provide(node, home)
    node.file("/etc/soakfs.conf").write_text("[flush]\ndelay = 600s\nmax_delay = 600s\n")
    node.sh("soakfs mount /mnt/vast")
    start_slurm(node)

    def as_ana(script, code=0, **env):
        return node.sh(f"cd /mnt/vast/ana; {script}", code, ANA, HOME="/var/tmp/ana", **project.UV_ENVIRONMENT, **env)

    # The server's own folder stands for another node's view. The job's last files are for the epilog.
    node.file("/run/job").write_text(f"""#!/bin/sh -e
        cp -a {home}/.venv /var/tmp/seen
        /var/tmp/seen/bin/python -B -c '{project.IMPORT}'
        mkdir /mnt/vast/ana/node_modules
    """)
    as_ana("uv sync && sbatch --output /var/tmp/job.out /run/job")
    wait_until(lambda: "node_modules" in names(home), "the job and its epilog", timeout=60)
    assert node.file("/var/tmp/job.out").read_text().strip() == project.IMPORTED
    assert read_tree(node.file("/var/tmp/seen/lib")) == read_tree(node.file("/mnt/vast/ana/.venv/lib"))

    as_ana(f"touch node_modules/a; srun test -e {home}/node_modules/a")
    node.sh("chmod 711 /mnt/vast")
    as_ana(f"touch node_modules/b; salloc test -e {home}/node_modules/b")
    wait_until(lambda: node.sh("squeue -h").stdout == "", "the last epilog")
    as_ana("touch node_modules/c")
    node.rig.share.fail("create", errno.EDQUOT)
    assert "not submitted" in as_ana("! sbatch --hold --wrap true").stderr and node.sh("squeue -h").stdout == ""
    assert "Submitted" in as_ana("sbatch --hold --wrap true", SOAKFS_NO_FLUSH=1).stdout
