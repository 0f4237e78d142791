"""Real PyTorch and huggingface_hub under the default config. They need SOAKFS_LONG=1, the network, and 12 GiB."""

import os
import sys

import pytest

from cluster.nodes import results
from harness.paths import REPOSITORY, work_dir
from harness.tools import python, uv
from mounted.rig import run

pytestmark = [pytest.mark.heavy, pytest.mark.one_engine, pytest.mark.deadline(600)]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

SAVE = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}/store", rank=rank, world_size=2)
whole = torch.arange(2.0**22).reshape(-1, 1024)
dcp.save({"weights": distribute_tensor(whole, init_device_mesh("cpu", (2,)), [Shard(0)])}, checkpoint_id="step-1")
dist.destroy_process_group()
"""
LOAD = """
import torch, torch.distributed.checkpoint as dcp
state = {"weights": torch.zeros(4096, 1024)}
dcp.load(state, checkpoint_id="step-1")
assert torch.equal(state["weights"], torch.arange(2.0**22).reshape(-1, 1024))
"""
DOWNLOAD = f"""
import huggingface_hub
huggingface_hub.snapshot_download("{MODEL}", allow_patterns=["*.json", "vocab.txt", "model.safetensors"])
"""
EMBED = f"""
from transformers import AutoModel, AutoTokenizer
texts = ["a cat sits on the mat", "a kitten rests on a rug", "interest rates rose"]
tokens = AutoTokenizer.from_pretrained("{MODEL}", local_files_only=True)(texts, padding=True, return_tensors="pt")
cat, kitten, rates = AutoModel.from_pretrained("{MODEL}", local_files_only=True)(**tokens).last_hidden_state[:, 0]
assert cat @ kitten > cat @ rates
"""


@pytest.fixture(scope="module")
def venv():
    """The benchmark's wheels, installed once on local disk and not compiled."""
    sys.path.append(str(REPOSITORY))
    from bench.inputs import fetch
    from bench.wheels import SETS

    sets = SETS["torch"], SETS["quick"]
    folder = work_dir() / f"long-venv-{sets[0].fingerprint}-{sets[1].fingerprint}"
    if not (folder / "done").exists():
        run(uv(), "venv", "--clear", "--python", python(), folder)
        for wheel_set in sets:
            fetch(wheel_set)
            run(uv(), "pip", "install", "--python", folder, "--no-cache", "--no-deps", "--offline", *wheel_set.wheels())
        (folder / "done").touch()
    return folder


def start_python(cluster, node, venv, *args):
    """The first import writes its .pyc files to the share, as it would in a venv there."""
    variables = os.environ | {
        "PYTHONPYCACHEPREFIX": str(cluster.path / "__pycache__"),
        "HF_HOME": str(cluster.path / "huggingface"),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return node.start(lambda: run(venv / "bin/python", "-c", *args, env=variables, cwd=cluster.path))


def test_sharded_checkpoint_saved_by_two_nodes_loads_on_a_third(venv, cluster):
    *savers, loader = cluster.mount(3, latency_ms=1)
    results(start_python(cluster, node, venv, SAVE, str(rank), cluster.path) for rank, node in enumerate(savers))
    assert len(list(cluster.backing.glob("step-1/*.distcp"))) == 2
    start_python(cluster, loader, venv, LOAD).result()
    cluster.settle()


def test_two_nodes_download_one_model_into_one_cache(venv, cluster):
    nodes = cluster.mount(3, latency_ms=1)
    results(start_python(cluster, node, venv, DOWNLOAD) for node in nodes[:2])
    start_python(cluster, nodes[2], venv, EMBED).result()
    cluster.settle()
    assert not list(cluster.backing.rglob("*.incomplete"))
