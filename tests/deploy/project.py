"""A uv project with real dependencies, which installs with no network."""

import shutil

from harness.tools import python, uv
from mounted.installers import NEW, pins, wheels

WHEELS = "/var/tmp/wheels"
UV_ENVIRONMENT = {"UV_OFFLINE": "1", "UV_NO_INDEX": "1", "UV_FIND_LINKS": WHEELS, "UV_PYTHON": python()}
IMPORT = "import idna, jinja2, markupsafe._speedups, packaging, pygments.lexers.python; print(pygments.__version__)"
IMPORTED = NEW["pygments"]


def provide(node, folder):
    """Gives every user of the node uv and the wheels, and writes the project into `folder`."""
    shutil.copy(uv(), node.file("/usr/local/bin/uv"))
    shutil.copytree(wheels(), node.file(WHEELS))
    node.file(WHEELS).chmod(0o755)
    text = f'[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = {pins(NEW)}\n'
    (folder / "pyproject.toml").write_text(text + "[tool.uv]\nno-index = true\n")


def assert_installs_through_fstab(node):
    """Mounts with an fstab line, runs uv, and uses the venv at once on a second client, then on the plain share."""
    (node.backing / "project").mkdir()
    provide(node, node.backing / "project")
    node.file("/etc/soakfs.conf").write_text("[cache]\nsize = 1G\n")
    node.file("/etc/fstab").write_text("soakfs /mnt/vast soakfs config=/etc/soakfs.conf,_netdev 0 0\n")
    node.sh("env -i /usr/bin/mount -a && cd /mnt/vast/project && uv sync", HOME="/mnt/vast", **UV_ENVIRONMENT)
    assert node.status()["absorbed"] > 300
    node.add_share("second", node.backing)
    node.sh("soakfs mount /mnt/second")
    assert node.sh(f"/mnt/second/project/.venv/bin/python -Bc '{IMPORT}'").stdout.strip() == IMPORTED
    node.sh("soakfs unmount /mnt/second; umount -c /mnt/vast")
    assert node.mounts() == ["fuse.simshare"]
    assert node.sh(f"/mnt/vast/project/.venv/bin/python -c '{IMPORT}'").stdout.strip() == IMPORTED
