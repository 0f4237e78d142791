"""Metrics, logs, `status --watch` and progress bars."""

import contextlib
import errno
import http.client
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest

from deploy.terminal import on_terminal
from harness.paths import REPOSITORY, soakfs_binary, work_dir
from mounted.rig import HELD, cannot_run, sample_tree, write_tree
from mounted.system import wait_until

ODD_NAME = os.fsdecode(b'a"b\\c\n\x1b[2J\xff\xc2\x9b\xe2\x80\xae\xc3\xa9')
SHOWN_NAME = 'a"b\\c\\x0a\\x1b[2J\\xff\\xc2\\x9b\\xe2\\x80\\xae\u00e9'
ALERTS = REPOSITORY / "tools/monitoring/alerts.yml"


def promtool(*args, **kwargs):
    if not (work_dir() / "promtool").exists():
        cannot_run("promtool is missing; run tools/install-deps")
    result = subprocess.run([work_dir() / "promtool", *args], capture_output=True, text=True, **kwargs)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def port():
    """Bound, so that no other test is given it, but not listening, so that the daemon can."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def get(port, target="/metrics", method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, target)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(port):
    return {name: float(value) for name, value in re.findall(r"^soakfs_(\w+)\{.*\} (\S+)$", get(port)[1], re.M)}


def test_metrics_follow_the_queue(rig, port):
    mnt = rig.mount(options=HELD | {"listen": f"127.0.0.1:{port}"})
    write_tree(mnt, {"a": b"x" * 1000, "b": b"ours"})
    found = scrape(port)
    assert (found["queue_files"], found["queue_bytes"], found["errors"]) == (2, 1004, 0)
    assert found["queue_age_seconds"] > 0 and found["cache_limit_bytes"] == rig.fs.status()["cache_limit"]
    rig.share.fail("create", errno.EDQUOT)
    rig.try_flush()
    assert scrape(port)["errors"] == 1
    write_tree(rig.backing, {"b": b"theirs"})
    rig.share.clear_faults()
    rig.try_flush()
    found = scrape(port)
    assert (found["queue_files"], found["errors"], found["conflicts"]) == (0, 0, 1)
    assert found["share_call_duration_seconds_sum"] > 0
    rig.fs.run("reload", mnt)
    assert scrape(port)["conflicts"] == 1


def test_metrics_and_alerts_pass_promtool_and_are_documented(rig, port):
    rig.path = rig.folder / ODD_NAME
    rig.mount(options={"listen": str(port)})
    text = get(port)[1]
    promtool("check", "metrics", input=text)
    assert json.loads(re.search(r'mount=(".*")\}', text)[1]) == f"{rig.folder}/{SHOWN_NAME}"
    manual = (REPOSITORY / "docs/operations.md").read_text()
    assert set(re.findall(r"^# TYPE (\w+)", text, re.M)) == set(re.findall(r"`(soakfs_\w+)`", manual))
    promtool("check", "rules", ALERTS)
    panels = json.loads(ALERTS.with_name("grafana.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = {"groups": [{"name": "panels", "rules": [{"record": "panel", "expr": query} for query in queries]}]}
    (rig.folder / "rules").write_text(json.dumps(rules))
    promtool("check", "rules", rig.folder / "rules")
    assert set(re.findall(r"soakfs_(\w+)", ALERTS.read_text() + "".join(queries))) <= set(scrape(port))


def test_histograms_count_calls_by_their_time(rig, port):
    mnt = rig.mount("through", {"listen": str(port)})
    rig.share.set_latency(30)
    (mnt / "d").mkdir()

    def buckets():
        return dict(
            re.findall(r'^soakfs_request_duration_seconds_bucket.*"change",le="(.*)"\} (\d+)', get(port)[1], re.M)
        )

    wait_until(lambda: buckets()["+Inf"] == "1", "the call to be counted")
    assert (buckets()["0.025"], buckets()["10"]) == ("0", "1")


def test_clients_that_say_nothing_or_nonsense_shut_nobody_out(rig, port):
    rig.mount(options={"listen": str(port)})
    with contextlib.ExitStack() as stack:
        for index in range(40):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall((b"", b"GET /met", b"\0\xff\r\n\r\n", b"x" * 9000)[index % 4])
        assert [get(port, "/metrics?a=b")[0], get(port, "/")[0], get(port, method="POST")[0]] == [200, 404, 400]
    assert get(port, method="HEAD") == (200, "")


def test_taken_port_does_not_stop_the_mount(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        write_tree(rig.mount(options={"listen": str(taken.getsockname()[1])}), {"f": b"1"})
        wait_until(lambda: "cannot serve metrics" in rig.fs.log(), "the complaint")
    rig.settle()


def test_idle_daemon_uses_no_cpu_and_watching_sends_nothing_to_the_share(rig, port):
    mnt = rig.mount(options=HELD | {"listen": str(port), "ttl": "600s"})
    stat = Path(f"/proc/{rig.fs.status()['pid']}/stat")

    def ticks():
        return stat.read_text().split()[13:15]

    def is_asleep():
        before = ticks()
        time.sleep(1)
        return ticks() == before

    socket.create_connection(("127.0.0.1", port)).close()
    with socket.create_connection(("127.0.0.1", port)):
        wait_until(is_asleep, "the daemon to sleep")
    rig.share.reset_counts()
    assert scrape(port)["queue_files"] == 0
    on_terminal("status", mnt, "--watch", until="saved:")
    assert rig.share.round_trips() == 0


def test_names_stay_text(rig, mnt):
    write_tree(mnt, {ODD_NAME: b""})
    rig.share.fail("create", errno.EDQUOT)
    for text in rig.try_flush().stderr, rig.fs.run("status", mnt).stdout, rig.fs.log():
        assert SHOWN_NAME in text and all(line.isprintable() for line in text.split("\n"))
    text = rig.fs.run("status", mnt, "--json").stdout
    assert json.loads(text)["errors"][0]["path"] == str(mnt / ODD_NAME) and text.replace("\n", "").isprintable()


def test_log_is_rate_limited_and_counts_what_it_leaves_out(rig, mnt):
    write_tree(mnt, {f"f{index}": b"ours" for index in range(50)})
    write_tree(rig.backing, {f"f{index}": b"theirs" for index in range(50)})
    assert rig.try_flush().stderr.count("conflict at") == 50
    rig.fs.unmount()
    assert rig.fs.log().count("conflict at") == 20 and "30 more messages" in rig.fs.log()


@pytest.mark.parametrize("has_syslog", [True, False])
def test_daemon_in_the_background_logs(node, has_syslog):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        if has_syslog:
            syslog.bind(str(node.file("/dev/log")))
        node.sh("soakfs mount /mnt/vast -o mode=back,delay=600s 2>/run/log; touch /mnt/vast/f")
        node.rig.share.fail("create", errno.EDQUOT)
        node.sh("soakfs flush /mnt/vast", code=1)
        assert b"cannot publish /mnt/vast/f" in (
            syslog.recv(4096) if has_syslog else node.file("/run/log").read_bytes()
        )


def test_watch_shows_rates_and_an_estimate(rig):
    mnt = rig.mount(options=HELD | {"iops": "200"})
    write_tree(mnt, sample_tree(10, 100))
    rig.start_flush()
    _, shown = on_terminal("status", mnt, "--watch", until=r" left\r[^\033]*daemon:")
    assert re.search(r"publishing: \d+ files/s, about \d+ (s|min) left", shown)
    for words in "\033[H", "lookups:", "calls/s", "1010 files", "round trips saved":
        assert words in shown
    rig.fs.kill()


def test_watch_gives_json_lines_and_lets_the_mount_go(rig, mnt):
    with subprocess.Popen([soakfs_binary(), "status", mnt, "--watch", "--json"], stdout=subprocess.PIPE) as watch:
        assert json.loads(watch.stdout.readline())["pending_files"] == 0
        wait_until(lambda: rig.fs.run("unmount", mnt, check=False).returncode == 0, "the unmount")
        assert watch.wait() == 1


def test_progress_bars(rig):
    mnt = rig.mount(options=HELD | {"iops": "500"})
    write_tree(mnt / "tree", sample_tree(10, 20))
    for args in (
        ("flush", mnt),
        ("warm", mnt / "tree"),
        ("pack", mnt / "tree", "--to", rig.folder / "tree.pack"),
        ("unpack", rig.folder / "tree.pack", rig.folder / "tree"),
    ):
        code, shown = on_terminal(*args)
        assert code == 0 and re.search(r"\r\[[#-]{20}\] +\d+% ", shown) and "\r\033[K" in shown, args
        assert args[0] != "flush" or re.search(r"\[#+-+\]", shown)
    assert rig.fs.run("warm", mnt / "tree").stderr == ""
