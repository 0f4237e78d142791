"""Boots Debian's Linux 6.12 under qemu, with the host's files as its root. Unlike UML's, it has FUSE passthrough."""

import lzma
import shutil
import subprocess

from harness.paths import work_dir

_ROOT = work_dir() / "kernel/root"


def is_installed():
    return (_ROOT / "boot").is_dir() and bool(shutil.which("qemu-system-x86_64"))


def modules():
    return next((_ROOT / "lib/modules").iterdir())


def _first_files(folder, init):
    """An initramfs that mounts the host's root, and runs `init` there."""
    tree = folder / "initramfs"
    (tree / "host").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), tree)
    wanted = ["modprobe", "-d", _ROOT, "-S", modules().name, "--show-depends", "-a", "virtio_pci", "9pnet_virtio", "9p"]
    lines = subprocess.run(wanted, check=True, capture_output=True, text=True).stdout.splitlines()
    script = ["#!/busybox sh"]
    for number, module in enumerate(dict.fromkeys(line.split()[1] for line in lines if line.startswith("insmod"))):
        with lzma.open(module) as file:
            (tree / f"{number}.ko").write_bytes(file.read())
        script.append(f"/busybox insmod /{number}.ko")
    script.append("/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host")
    script.append(f"exec /busybox switch_root /host {init}")
    (tree / "init").write_text("\n".join(script) + "\n")
    (tree / "init").chmod(0o755)
    subprocess.run("find . | busybox cpio -o -H newc >../initrd", shell=True, cwd=tree, check=True, capture_output=True)
    return folder / "initrd"


def command(folder, init):
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "2G", "-nographic", "-no-reboot", "-nic", "none"),
        *("-kernel", next(_ROOT.glob("boot/vmlinuz-*")), "-initrd", _first_files(folder, init)),
        *("-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"),
        *("-append", "console=ttyS0 quiet panic=-1 mitigations=off"),
    ]
