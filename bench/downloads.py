"""Inputs that come from the network, other than packages. Each is fetched once, with the caller's settings."""

import os
import platform
import subprocess
from pathlib import Path

from bench import inputs, process
from bench.wheels import SETS

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_MODEL_FILES = ["config.json", "model.safetensors", "*token*.json", "vocab.txt"]


def model() -> Path:
    """A Hugging Face cache folder that holds the model."""

    def make(folder: Path) -> None:
        inputs.fetch(SETS["quick"])
        print(f"Downloading {MODEL}", flush=True)
        code = (
            "import huggingface_hub; "
            f"huggingface_hub.snapshot_download({MODEL!r}, cache_dir={str(folder)!r}, allow_patterns={_MODEL_FILES})"
        )
        command: process.Command = [inputs.venv(SETS["quick"]) / "bin/python", "-B", "-c", code]
        process.run(command, folder, dict(os.environ), inputs.LIMIT)

    return inputs.made_once(MODEL.replace("/", "--"), make)


def debian_root() -> Path:
    """A minimal root with Python, of this machine's release, from the mirror that apt uses."""

    def make(folder: Path) -> None:
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", f"Codename: {release}"]
        mirrors = subprocess.check_output(query, text=True).split()
        if not mirrors:
            raise process.BenchError(f"apt knows no Debian mirror for {release}. Run apt-get update.")
        print(f"Installing a root of Debian {release}", flush=True)
        debootstrap = process.program("debootstrap", "Debian's debootstrap")
        # In a namespace of its own, so that an interrupted run leaves no /proc mounted in a folder that is removed.
        command: process.Command = ["unshare", "--mount", debootstrap, "--variant=minbase", "--include=python3"]
        process.run([*command, release, folder, mirrors[0]], folder, dict(os.environ), inputs.LIMIT)

    return inputs.made_once("debian-root", make)
