"""bench/document, on results that the tests make up."""

import json
import subprocess
from xml.etree import ElementTree

from harness.paths import REPOSITORY

SVG = "{http://www.w3.org/2000/svg}"


def save(path, preset, workload, profile, seconds, machine="a machine", **more):
    samples = [
        {"case": {"wheel_set": "quick", "workload": workload, "column": column, "profile": profile}, "seconds": value}
        for column, value in seconds.items()
    ]
    path.write_text(json.dumps({"machine": machine, "preset": preset, "commands": [], "samples": samples} | more))
    return path


def document(folder, *files):
    command = [REPOSITORY / "bench/document", "--to", folder, *files]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def panels(folder):
    chart = ElementTree.parse(folder / "results.svg")
    return {group.get("id"): [text.text for text in group.iter(f"{SVG}text")] for group in chart.iter(f"{SVG}g")}


def test_a_preset_replaces_its_own_figures_and_keeps_the_others(tmp_path):
    targets = save(tmp_path / "targets.json", "targets", "pip", "5ms", {"soakfs": 11.25, "plain": 333.75})
    old = save(tmp_path / "old.json", "peers", "uv-local-cache", "1ms", {"soakfs": 44.25, "rclone": 55.25})
    new = save(tmp_path / "new.json", "peers", "uv-local-cache", "1ms", {"soakfs": 66.25})
    assert document(tmp_path, targets, old).returncode == 0
    page, chart = (tmp_path / "results.md").read_text(), panels(tmp_path)
    assert "333.75" in page and "55.25" in page
    assert "rclone" in chart["peers-uv-local-cache"]

    assert document(tmp_path, new).returncode == 0
    kept, replaced = (tmp_path / "results.md").read_text().split("## Peers")
    assert kept == page.split("## Peers")[0]
    assert "66.25" in replaced and "55.25" not in replaced
    assert panels(tmp_path)["targets-pip"] == chart["targets-pip"]
    assert "rclone" not in panels(tmp_path)["peers-uv-local-cache"]


def test_two_machines_cannot_share_a_table(tmp_path):
    files = [save(tmp_path / f"{name}.json", "peers", "pip", "1ms", {"soakfs": 1}, name) for name in ("one", "other")]
    result = document(tmp_path, *files)
    assert result.returncode == 2 and "differ in machine" in result.stderr
    assert not (tmp_path / "results.md").exists()


def test_a_baseline_is_named_and_two_cannot_share_a_table(tmp_path):
    one, other = (
        save(tmp_path / f"{commit}.json", "leases", "pip", "1ms", {"soakfs": 1, "baseline": 2}, baseline=commit)
        for commit in ("1111111", "2222222")
    )
    without = save(tmp_path / "without.json", "leases", "hand-off", "5ms", {"soakfs": 3, "plain": 40})
    assert document(tmp_path, without, one).returncode == 0
    assert "at commit 1111111" in (tmp_path / "results.md").read_text()
    assert "plain share" in panels(tmp_path)["leases-hand-off"]

    result = document(tmp_path, without, one, other)
    assert result.returncode == 2 and "differ in baseline" in result.stderr
