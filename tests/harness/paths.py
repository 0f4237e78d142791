"""Where the built programs and the downloads are."""

import os
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def build_dir() -> Path:
    """The meson build folder: $SOAKFS_BUILD, or build/ in the repository."""
    return Path(os.environ.get("SOAKFS_BUILD") or REPOSITORY / "build").resolve()


def soakfs_binary() -> Path:
    return build_dir() / "soakfs"


def simshare_binary() -> Path:
    return build_dir() / "tests" / "simshare" / "simshare"


def work_dir() -> Path:
    """The folder for downloads and tools, made on first use: $SOAKFS_WORK, or ~/.cache/soakfs-dev."""
    folder = Path(os.environ.get("SOAKFS_WORK") or Path.home() / ".cache" / "soakfs-dev").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
