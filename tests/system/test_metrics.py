"""/metrics, and the alert rules and the dashboard that read it."""

import json
import re
import socket
import subprocess
import time
import urllib.error
import urllib.parse
from contextlib import ExitStack, contextmanager

import pytest

from harness.copy_fixtures import SLOW, Site
from harness.metrics import Scrape, fetch, listen_for_scrapes, wait_for_metric
from harness.pair_fixtures import PairVolume
from harness.system import DIE_WITH_PARENT, MIB, PATIENCE_SECONDS, ROOT, free_port, output_of, run, wait_until

MONITORING = ROOT / "tools/monitoring"


@pytest.fixture
def watched(make_node):
    node = make_node(start=False, cache_mib=16)
    listen_for_scrapes(node)
    node.start()
    return node


def test_counters_and_histograms_say_what_a_host_did(watched):
    lun = watched.provision("db log", mib=16, options="-cache none")
    watched.provision("idle", mib=16)
    with watched.login(lun) as host:
        for number in range(5):
            host.write(8 * number, b"x" * 4096)
        for number in range(3):
            host.read(8 * number, 2)
    page = Scrape(watched).lint()

    for kind, labels in [("vdisk", {"vdisk": "db log"}), ("host", {"host": "host0"}), ("node", {})]:
        for op, commands, size in [("write", 5, 4096), ("read", 3, 1024)]:
            assert page.value(f"{kind}_commands_total", op=op, **labels) == commands
            assert page.value(f"{kind}_bytes_total", op=op, **labels) == commands * size
            buckets = page.values(f"{kind}_latency_seconds_bucket", op=op, **labels)
            assert buckets == sorted(buckets)
            assert buckets[-1] == page.value(f"{kind}_latency_seconds_count", op=op, **labels) == commands
        assert page.value(f"{kind}_latency_seconds_sum", op="write", **labels) > 0
    written = sum(page.values("mdisk_bytes_total", op="write"))
    assert sum(page.values("path_bytes_total", op="write")) >= written >= 5 * 4096
    assert page.values("vdisk_commands_total", vdisk="idle") == []
    assert page.values("vdisk_online") == [1, 1]
    pool = watched.json("lsmdiskgrp -bytes pool0")
    assert page.value("pool_free_bytes") == int(pool["free_capacity"]) == int(pool["capacity"]) - 32 * MIB
    assert 12 * MIB < page.value("cache_size_bytes") <= 16 * MIB


def test_a_latency_lands_in_its_bucket_and_a_dead_array_shows(make_rig):
    rig = make_rig(no_path_timeout="300ms")
    lun = rig.add_lun()
    rig.node.start()
    rig.node.wait_for_mdisks(1)
    rig.wait_for_paths(lun)
    slow, cut = rig.cables
    with rig.node.login(rig.vdisk_on(lun)) as host:
        cut.cut()
        wait_for_metric(rig.node, "path_usable", 0, path=cut.url(lun))
        slow.set_delay(20)
        before = Scrape(rig.node)
        assert (before.value("mdisk_online"), before.value("unfixed_events", event_id="2010")) == (1, 1)
        host.write(0, b"x" * 4096, fua=True)
        after = Scrape(rig.node)
        grown = [
            new - old
            for new, old in zip(
                *(
                    page.values("path_latency_seconds_bucket", path=slow.url(lun), op="write")
                    for page in (after, before)
                ),
                strict=True,
            )
        ]
        assert grown[:6] == [0] * 6  # Up to 16 ms.
        assert grown[-1] > 0

        slow.stall()
        host.write(8, b"y" * 8192)
        slow.cut()
        page = wait_for_metric(rig.node, "mdisk_online", 0).lint()
        assert page.value("vdisk_online") == 0
        assert page.value("cache_dirty_bytes") == page.value("vdisk_dirty_bytes") == 8192
        assert page.value("unfixed_events", event_id="2001", severity="critical") == 1
    rig.mend_all()
    wait_for_metric(rig.node, "cache_dirty_bytes", 0)
    wait_until(lambda: not any(Scrape(rig.node).values("unfixed_events")), "the alerts to clear")


def test_a_path_may_be_called_anything(make_node):
    node = make_node(start=False, mdisks=1)
    node.mdisk_files[0].rename(node.directory / 'a"} 1\n\\ é \udcff.img')
    listen_for_scrapes(node)
    node.start()
    node.provision()
    assert Scrape(node).lint().value("path_usable", path=f'{node.directory}/a"}} 1\n\\ é \ufffd.img') == 1


def test_more_meters_and_alerts_than_one_report_holds(make_node):
    node = make_node(mdisks=1, mdisk_mib=16 * 1024, cache_mib=16, ups=True)
    count = 900
    node.provision("v0", mib=16)
    for lun in range(1, count):
        node.ask(f"mkvdisk -mdiskgrp pool0 -size 16 -name v{lun}")
        node.ask(f"mkvdiskhostmap -host host0 v{lun}")
    with node.login() as host:
        for host.lun in range(count):
            host.read(0, 1)
    text = node.svcctl("metrics")
    names = re.findall(r'^svcnode_vdisk_commands_total\{vdisk="(\w+)",op="read"\} 1$', text, re.MULTILINE)
    assert sorted(names) == sorted(f"v{lun}" for lun in range(count))
    assert f'svcnode_host_commands_total{{host="host0",op="read"}} {count}\n' in text
    Scrape(node).lint()

    node.kill()
    node.lose_memory()
    node.start()
    assert f'svcnode_unfixed_events{{event_id="1003",severity="critical"}} {count}\n' in node.svcctl("metrics")
    problems = json.loads(node.try_svcctl("health -json").stdout)
    assert sorted(row["object_name"] for row in problems if row["event_id"] == "1003") == sorted(names)
    assert node.try_svcctl("health").stdout.endswith(f"health -json lists the other {count + 1 - 50}.\n")


def test_bad_and_slow_requests_cost_only_themselves(make_node):
    node = make_node(start=False)
    address = listen_for_scrapes(node)
    node.config["access"] = {"request_timeout": "2s"}
    node.start()

    def connect():
        return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), PATIENCE_SECONDS)

    def status_of(request):
        with connect() as client:
            client.sendall(request)
            return int(client.recv(100).split()[1])

    assert status_of(b"GET /rest/lsvdisk HTTP/1.1\r\n\r\n") == 404
    assert status_of(b"POST /metrics HTTP/1.1\r\nContent-Length: 0\r\n\r\n") == 405
    assert status_of(b"POST /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n") == 413
    assert status_of(b"GET /metrics HTTP/1.1\r\n" + b"A: b\r\n" * 5000 + b"\r\n") in (400, 431)
    with ExitStack() as clients:
        stalled = [clients.enter_context(connect()) for _ in range(20)]
        for client in stalled:
            client.sendall(b"GET /metrics HTTP/1.1\r\n")
        assert Scrape(node).value("build_info", node="node1") == 1
        for client in stalled:
            assert b" 200 " not in client.recv(100)


def test_scrapers_that_never_read_hold_only_a_few_pages(watched):
    address = "127.0.0.1", int(listen_for_scrapes(watched).rpartition(":")[2])
    request = b"GET /metrics HTTP/1.1\r\n\r\n"

    def is_refused(source):
        with socket.create_connection(address, PATIENCE_SECONDS, (source, 0)) as client:
            client.sendall(request)
            return {b"200": False, b"503": True}[client.recv(100).split()[1]]

    def stall(source):
        client = stalled.enter_context(socket.socket())
        # So that the kernel takes few pages off the node's hands.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
        client.bind((source, 0))
        client.connect(address)
        client.sendall(request * 500)

    with ExitStack() as stalled:
        wait_until(lambda: stall("127.0.0.2") or is_refused("127.0.0.2"), "an address to have its share")
        assert not is_refused("127.0.0.1")
        wait_until(lambda: stall("127.0.0.2") or stall("127.0.0.3") or is_refused("127.0.0.1"), "all to be taken")
    wait_until(lambda: not is_refused("127.0.0.2"), "the pages to be given up")


def test_a_port_that_is_taken_stops_the_start(make_node):
    node = make_node(start=False)
    with socket.create_server(("127.0.0.1", int(listen_for_scrapes(node).rpartition(":")[2]))):
        node.spawn()
        assert node.wait_for_exit() == 1
    assert "listen.metrics" in node.log()


def test_the_alert_rules_pass_their_tests_and_each_has_one():
    output_of(run(["promtool", "check", "config", MONITORING / "prometheus.yml"]))
    output_of(run(["promtool", "check", "rules", "--lint-fatal", MONITORING / "alerts.yml"]))
    output_of(run(["promtool", "test", "rules", MONITORING / "alerts_test.yml"]))
    rules = re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert set(rules) == set(re.findall(r'alertname="(\w+)"', (MONITORING / "alerts_test.yml").read_text()))


@contextmanager
def prometheus(folder, nodes):
    """A real one that scrapes these nodes. It gives a function that runs a query."""
    job = {"job_name": "svcnode", "static_configs": [{"targets": [listen_for_scrapes(node) for node in nodes]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data", "--log.level=warn"]

    def query(expression):
        try:
            answer = fetch(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        except urllib.error.URLError as error:
            assert getattr(error, "code", 503) == 503, f"{expression}: {error.read()}"
            return []  # It is starting.
        return json.loads(answer)["data"]["result"]

    with subprocess.Popen([*DIE_WITH_PARENT, "prometheus", *options, f"--web.listen-address={address}"]) as process:
        try:
            yield query
        finally:
            process.kill()


def start_every_kind_of_copy(site: Site):
    for name in "mirrored", "moving", "source":
        vdisk = site.make(name, mib=32, fill=False)
        vdisk.write(0, 8)
    site.make("thin", options="-rsize 0 -autoexpand")
    site.node.add_mdisk_file(256)
    site.node.wait_for_mdisks(2)
    site.run("mkmdiskgrp -name pool1 -ext 16 -mdisk mdisk1")
    site.run("addvdiskcopy -mdiskgrp pool1 -syncrate 0 mirrored")
    site.run(f"migratevdisk -vdisk moving -mdiskgrp pool1 -rate {SLOW}")
    site.run("pausemigrate moving")
    site.run("mksnapshot -name monday source")
    return vdisk


def test_prometheus_finds_data_for_every_panel_rule_and_documented_metric(sites, make_cluster, tmp_path):
    cluster = make_cluster(start=False, array=False)
    near = sites.near.node
    for node in [near, *cluster.nodes]:
        listen_for_scrapes(node)
    near.restart()
    with prometheus(tmp_path, [near, *cluster.nodes]) as query:
        first, second = cluster.start()
        PairVolume(cluster, first)
        sites.wait_until_connected()
        sites.replicate("far", "-cluster west")
        busy = start_every_kind_of_copy(sites.near)

        page = wait_for_metric(near, "remote_copy_synchronized", 1, relationship="far", role="primary").lint()
        assert page.value("remote_copy_age_seconds") == 0
        assert page.values("copy_in_sync", vdisk="mirrored") == [1, 0]
        assert page.value("migration_paused", vdisk="moving") == page.value("flashcopy_copying") == 1
        assert page.value("copy_used_bytes", vdisk="thin") >= 4 * MIB
        paired = wait_for_metric(first, "cache_mirrored", 1).lint()
        assert (paired.values("vdisk_online"), Scrape(second).values("vdisk_online")) == ([1], [])

        exported = page.names | paired.names
        for file in "alerts.yml", "dashboard.json":
            assert set(re.findall(r"svcnode_\w+", (MONITORING / file).read_text())) - exported == set()
        manual = (ROOT / "docs/monitoring.md").read_text()
        kinds = r"^(node|vdisk|host|mdisk|path)_"
        bare = {re.sub(r"^svcnode_|(?<=latency_seconds)_\w+", "", name) for name in exported}
        assert {
            name for name in bare if f"`{name}`" not in manual and f"`{re.sub(kinds, 'KIND_', name)}`" not in manual
        } == set()

        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        empty = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        assert empty

        def all_have_data():
            busy.write(0, 0.25)
            empty[:] = [
                each for each in empty if not query(each.replace("$instance", ".+").replace("$__rate_interval", "5m"))
            ]
            print(empty)
            return not empty

        wait_until(all_have_data, "every panel to have data")

    cluster.kill(first)
    page = wait_for_metric(second, "vdisk_online", 1)
    assert (page.value("cache_mirrored"), page.value("node_online", node="node1")) == (0, 0)

    cut_at = time.time()
    sites.cut()
    sites.near.vdisks[0].write(0, 1)
    wait_for_metric(near, "partnership_connected", 0)
    page = wait_for_metric(near, "remote_copy_synchronized", 0)
    assert page.value("remote_copy_connected") == 0
    assert 0 <= page.value("remote_copy_age_seconds") < time.time() - cut_at + 60
    wait_until(lambda: Scrape(near).value("remote_copy_age_seconds") > page.value("remote_copy_age_seconds"), "age")
