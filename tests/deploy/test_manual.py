"""The manual's examples are run, and its tables are compared with the program."""

import re

import pytest

from deploy.examples import examples
from harness.paths import REPOSITORY, soakfs_binary
from mounted.rig import write_tree
from mounted.test_commands import soakfs

# Sections whose examples need more than a node, and the file here that runs them.
ELSEWHERE = {
    "Build the packages": "../release/test_packages.py",
    "From the .deb": "../release/test_packages.py",
    "From the tarball": "../release/test_packages.py",
    "From the RPM": "../release/test_packages.py",
    "Build the image": "../release/test_kubernetes.py",
    "Install the chart": "../release/test_kubernetes.py",
    "Use the share in a pod": "../release/test_kubernetes.py",
    "Upgrade the chart": "../release/test_kubernetes.py",
    "Drain a node": "../release/test_kubernetes.py",
    "Automounted homes": "../nfs/fleet.py",
    "From source": "test_clone.py",
    "With systemd": "test_systemd.py",
    "With fstab": "test_systemd.py",
    "With Slurm": "test_slurm.py",
    "On a node that may be preempted": "test_init.py",
    "In a pod": "test_init.py",
}
USERS_PAGES = [page.name for page in (REPOSITORY / "docs").glob("*.md")]


def chosen(*languages):
    """Of the pages for developers, only the examples that run soakfs itself."""
    return [
        pytest.param(found, id=f"{found.page}-{found.heading}")
        for found in examples()
        if found.language in languages
        and found.heading not in ELSEWHERE
        and (found.page in USERS_PAGES or found.language == "ini" or re.search(r"^(\S+/)?soakfs ", found.text, re.M))
    ]


def manual(page):
    return (REPOSITORY / "docs" / page).read_text()


def test_no_example_goes_untested():
    for found in examples():
        if found.heading in ELSEWHERE:
            assert found.heading in (REPOSITORY / "tests/deploy" / ELSEWHERE[found.heading]).read_text()
        else:
            assert found.page not in USERS_PAGES or found.language in ("sh", "ini", ""), found


@pytest.mark.parametrize("example", chosen("sh"))
def test_commands(node, example):
    write_tree(node.backing, {"project/train.py": b"print(1)\n"})
    if not re.match(r"(\S+/)?soakfs(-node)? (mount|start|run|doctor)", example.text):
        node.mount_held()
        node.sh("echo queued >/mnt/vast/project/notes")
    node.sh(f"cd /run; ln -s {soakfs_binary().parent} build\n{example.text}")


@pytest.mark.parametrize("example", chosen("ini"))
def test_configs(node, example):
    (node.backing / "datasets").mkdir()
    node.file("/etc/soakfs.conf").write_text(example.text)
    assert node.sh("soakfs mount /mnt/vast -o dir=/var/lib/soakfs/a; soakfs unmount /mnt/vast").stderr == ""


def test_every_key_is_in_the_table_and_in_the_example_config(rig):
    printed = soakfs("config", rig.path, "--config", "/dev/null", "-osize=1G,min_free=1G").stdout
    keys = set(re.findall(r"^(\w+) = ", printed, re.M))
    table = manual("config.md").partition("## Keys")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\|[^|]*\| `(\w+)` \|", table, re.M)) == keys
    example = (REPOSITORY / "tools/package/soakfs.conf").read_text()
    assert set(re.findall(r"^;(\w+) = ", example, re.M)) == keys
    for text in example, example.replace("\n;", "\n"):
        assert soakfs("config", "--config", "/dev/stdin", input=text.encode()).returncode == 0


def test_every_command_and_json_field_is_in_its_table(rig, mnt):
    text = manual("commands.md").replace("\\|", "|")
    helped = re.findall(r"^soakfs \w+ (?:[A-Z[]|on\|).*", soakfs("--help").stdout, re.M)
    assert re.findall(r"^\| `(soakfs .*?)` \|", text, re.M) == helped
    fields = "".join(re.findall(r"^\|.*?\|", text.partition("| JSON field")[2].partition("\n\n")[0], re.M))
    assert set(re.findall(r"`(\w+)`", fields)) == set(rig.fs.status())


def test_man_pages(node):
    for page, words in {
        "soakfs": "soakfs unpack DIR|FILE DEST",
        "soakfs.conf": "Default: 512M.",
        "mount.soakfs": "config=/etc/soakfs.conf,_netdev,nofail",
        "soakfs-operations": "soakfs_queue_files",
        "soakfs-consistency": "Configuration in soakfs.conf(5)",
    }.items():
        result = node.sh(f"man --warnings {page}", MANWIDTH=200, LANG="C.UTF-8")
        assert words in result.stdout and "`" not in result.stdout and result.stderr == ""


def test_completion(node):
    for line, offered in {
        "re": "recover restart reload",
        "flush /mnt --d": "--durable",
        "status /mnt/v": "/mnt/vast",
        "mount /mnt -o s": "size= state_dir=",
        "flush /mnt --user roo": "root",
        "run /mnt -- soakfs-n": "soakfs-node",
    }.items():
        script = f"""source /usr/local/share/bash-completion/completions/soakfs; set +e
            COMP_WORDS=(soakfs {line}) COMP_CWORD={len(line.split())}; _soakfs soakfs; echo "${{COMPREPLY[*]}}" """
        assert node.sh(script).stdout.strip() == offered
