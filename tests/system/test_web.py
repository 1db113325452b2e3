"""The web page, in Chromium, against real nodes."""

import re

import pytest
from selenium.webdriver.common.keys import Keys

from harness.browser import Browser
from harness.iscsi import HOST_IQN, SessionError
from harness.oracle import Oracle
from harness.rest import PASSWORD, Rest, superuser
from harness.system import GIB, MIB, ROOT, free_port, wait_until
from harness.workload import Workload

VIEWS = "Overview", "Vdisks", "Hosts", "Pools", "Copies", "Performance", "Events"


class Page(Browser):
    """A test that provokes a failed request adds what Chromium will say of it to `expected`."""

    def visit(self, node, user="superuser", view="Overview"):
        self.origin = superuser(node).url
        self.driver.get(f"{self.origin}/#/{view.lower()}")
        if user:
            self.log_in(user, PASSWORD)
            self.wait_for("h1", view)

    def go(self, view):
        self.click(view)
        self.wait_for("h1", view)

    def submit(self, verb):
        self.click(verb)
        wait_until(lambda: not self.texts("dialog") or self.texts("dialog [role=alert]"), "the node's answer")
        assert not self.texts("dialog")


@pytest.fixture(scope="module")
def chromium():
    with Page() as browser:
        yield browser


@pytest.fixture
def node(make_node):
    return make_node(rest="127.0.0.1", mdisk_mib=2048, cache_mib=16)


@pytest.fixture
def page(chromium):
    """Name it after the nodes, so that it is closed before them. It must stay at home, and log no error."""
    chromium.set_screen()
    chromium.console(), chromium.requests()
    chromium.expected = []
    yield chromium
    chromium.driver.get("about:blank")
    errors, requests = chromium.console(), chromium.requests()
    assert [error for error in errors if not any(text in error for text in chromium.expected)] == []
    assert {url.split("/")[2] for url in requests} == {chromium.origin.split("/")[2]}


def test_a_blank_node_comes_to_serve_a_host_by_the_page_alone(node, page):
    with pytest.raises(SessionError):
        node.login()
    page.visit(node)
    page.wait_for(".health", "Healthy", "0 vdisks")
    page.go("Vdisks")
    page.click("New vdisk")
    page.wait_for(".toast", "There is no pool yet")

    page.go("Pools")
    page.wait_for_row("Mdisks", "mdisk1", "unmanaged")
    page.click("New pool")
    page.fill("Name", "gold")
    page.click("mdisk0 (2 GiB)")
    page.submit("Create")
    page.wait_for_row("Mdisks", "mdisk0", "gold")
    page.click("Grow gold")
    page.click("mdisk1 (2 GiB)")
    page.submit("Add mdisks")
    assert node.json("lsmdiskgrp gold")["mdisk_count"] == "2"

    page.go("Hosts")
    page.click(f"Make host of {HOST_IQN}")
    page.fill("Name", "db 1")
    page.submit("Create")

    page.go("Vdisks")
    page.click("New vdisk")
    page.fill("Name", "my data")
    page.fill("Size", "1.5")
    page.click("Thin: take space only as it is written")
    page.wait_for("dialog code", "svcctl mkvolume -name 'my data' -size 1.5 -unit gb -pool gold -thin")
    page.submit("Create")
    page.click("Grow my data")
    page.fill("Add", "512")
    page.choose("Unit", "MiB")
    page.submit("Grow")
    page.click("Map my data")
    page.choose("Host", "db 1")
    page.fill("LUN", "7")
    page.submit("Map")
    page.wait_for_row("Vdisks", "my data", "Online", "2 GiB", "gold", "thin", "db 1")
    with node.login(7) as host:
        assert host.block_count() * 512 == 2 * GIB
        page.go("Hosts")
        page.wait_for_row("Hosts", "db 1", "Online", "node1")


def test_a_vdisk_is_snapshotted_throttled_unmapped_and_removed(node, page):
    with node.login(node.provision("data")) as host:
        host.write(0, b"a" * 512)
        page.visit(node, view="Vdisks")
        page.click("Snapshot data")
        page.fill("Name", "monday")
        page.submit("Take snapshot")
        host.write(0, b"b" * 512)
    with node.login(node.map("monday")) as host:
        assert host.read(0, 1) == b"a" * 512
    node.svcctl("rmvdiskhostmap -host host0 monday")

    for iops, mbps, shown in ("1500", "", "1,500 IOPS"), ("", "20", "20 MiB/s"), ("", "", ""):
        page.click("Throttle data")
        page.fill("Commands a second (IOPS)", iops)
        page.fill("MiB a second", mbps)
        page.submit("Apply")
        limits = [(row["IOPs_limit"], row["bandwidth_limit_MB"]) for row in node.json("lsthrottle")]
        assert limits == ([(iops, mbps)] if shown else [])
        page.wait_for_row("Vdisks", "data", shown)

    page.go("Copies")
    page.wait_for_row("Snapshots and clones", "monday", "data", "Snapshot")
    page.click("Remove monday")
    page.fill("Type monday to confirm", "monday")
    page.submit("Remove")

    page.go("Vdisks")
    page.click("data")
    page.click("Unmap from host0")
    page.submit("Unmap")
    assert node.json("lsvdiskhostmap") == []
    page.click("data")
    page.wait_for("dialog", "It is not mapped")
    page.click("Remove data")
    page.fill("Type data to confirm", "dat")
    page.click("Remove")
    page.fill("Type data to confirm", "data")
    assert node.vdisk("data")
    page.submit("Remove")
    page.wait_for("main", "There are no vdisks yet")
    assert node.json("lsvdisk") == []


def test_a_refusal_is_shown_in_its_form_and_the_keyboard_alone_mends_it(node, page):
    def tab_to(name):
        for _ in range(40):
            if page.focused() == name:
                return
            page.press(Keys.TAB)
        pytest.fail(f"Tab does not reach {name}")

    node.provision("data")
    page.expected = ["status of 500"]
    page.visit(node, user=None, view="Vdisks")
    page.wait_for("form", "Password")
    page.press("superuser", Keys.TAB, PASSWORD, Keys.ENTER)
    page.wait_for_row("Vdisks", "data")
    tab_to("Grow data")
    node.svcctl("mkvdisk -name other -mdiskgrp pool0 -size 16")
    page.wait_for_row("Vdisks", "other")
    assert page.focused() == "Grow data"

    page.press(Keys.ENTER)
    page.wait_for("dialog", "Grow data")
    page.press("100", Keys.ENTER)
    page.wait_for("dialog [role=alert]", "This needs 102400 MiB", "(CMMVC5860E)")
    page.press(Keys.BACKSPACE, Keys.BACKSPACE, Keys.ENTER)
    page.wait_for(".toast", "data has grown")
    assert int(node.vdisk("data")["capacity"]) == GIB + 64 * MIB
    assert page.focused() == "Grow data"


def test_a_cut_cable_is_marked_until_it_is_mended(make_rig, page):
    rig = make_rig()
    luns = [rig.add_lun() for _ in range(7)]
    rig.node.config["listen"]["rest"] = f"127.0.0.1:{free_port()}"
    rig.node.start()
    rig.node.wait_for_mdisks(len(luns))
    for lun in luns:
        rig.wait_for_paths(lun)
    rig.node.svcctl("mkmdiskgrp -ext 16 -mdisk mdisk5:mdisk6")
    left, right = rig.cables
    page.visit(rig.node)
    page.wait_for(".box.good", left.portal, "7 paths up")
    page.wait_for(".box.good", "2 more")
    assert page.texts(".cut") == []

    left.cut()
    page.wait_for(".box.warning", "mdisk0", "Degraded")
    page.wait_for(".box.critical", left.portal, "7 paths down")
    page.wait_for(".box.good", right.portal, "7 paths up")
    page.wait_for(".box.warning", "2 more", "2 in trouble")
    assert len(page.texts(".cut")) == 7  # One from the node, and one to each box of mdisks.
    page.wait_for(".health", "2 problems", "no data is at risk", "1 more like it", "mdisk5", "mdisk6", "2010")
    assert page.driver.title.startswith("2 problems")
    page.click("Show each")
    assert len(page.texts(".health li")) == 2

    left.mend()
    page.wait_for(".box.good", left.portal)
    page.wait_for(".health", "Healthy")


def test_a_dead_partner_is_marked(make_cluster, page):
    cluster = make_cluster(lease="3s", rest="127.0.0.1")
    first, second = cluster.nodes
    page.visit(first)
    page.wait_for(".box.good", "node2")
    cluster.kill(second)
    page.wait_for(".box.critical", "node2", "Offline")
    page.wait_for(".health", "problem")


def test_load_and_copies_show_as_they_go(sites, page):
    node = sites.near.node
    node.config["listen"]["rest"] = f"127.0.0.1:{free_port()}"
    node.restart()
    sites.wait_until_connected()
    sites.replicate("far")
    node.svcctl("mkmdiskgrp -name pool1 -ext 16")
    node.add_mdisk_file(128)
    node.wait_for_mdisks(2)
    node.svcctl("addmdisk -mdisk mdisk1 pool1")
    lun = node.provision("busy", mib=4)
    for name in "mirrored", "moving", "original", "clone":
        sites.near.make(name, 1)
    node.svcctl("addvdiskcopy -mdiskgrp pool1 -syncrate 0 mirrored")
    node.svcctl("migratevdisk -vdisk moving -mdiskgrp pool1 -rate 0")
    node.svcctl("mkfcmap -name cloning -source original -target clone -copyrate 100")
    node.svcctl("startfcmap -prep -wait cloning")

    page.visit(node, view="Copies")
    page.wait_for_row("Under way", "mirrored", "Mirror", "Paused", "0%")
    page.wait_for_row("Under way", "moving", "Migration", "Paused")
    page.wait_for_row("Snapshots and clones", "clone", "original", "100%")
    page.wait_for_row("Remote copy", "far on east", "far on west", "Consistent synchronized")
    node.svcctl("chvdisk -syncrate 100 mirrored")
    node.svcctl("resumemigrate moving")
    page.wait_for("main", "Nothing is being copied or moved")

    page.go("Performance")
    with Workload(lambda: node.login(lun), Oracle(8192, vdisk=99), threads=1, think_seconds=0.01):
        page.wait_for_row("Busiest now", "busy", "vdisk")
        for chart in "Commands", "Throughput", "Latency":
            legend = f"[aria-label={chart}] .legend"
            wait_until(lambda at=legend: re.search(r"Write [\d.,]*[1-9]", page.texts(at)[0]), f"writes in {chart}")
    assert page.script("return document.querySelector('.series1 polyline').getBBox().height") > 0


def test_hostile_text_stays_text(make_node, page):
    node = make_node(start=False, rest="127.0.0.1", mdisks=0)
    file_name = "<img src=x onerror=alert(1)><b>.img"
    disk = node.add_mdisk_file(128).rename(node.directory / file_name)
    node.start()
    node.provision()
    node.stop()
    disk.write_bytes(bytes(MIB))
    node.start()
    initiator = "iqn.2026-12.x:<script>alert(2)</script>\"'&amp;"
    with pytest.raises(SessionError):
        node.login(initiator=initiator)

    page.visit(node)
    page.wait_for(".box.critical", "mdisk0", "Offline")
    page.go("Events")
    page.wait_for_row("Events", file_name)
    assert page.texts("main img, td b") == []
    (alert,) = node.json("lseventlog -fixed no -filtervalue event_id=2001")
    page.click(f"Mark fixed {alert['sequence_number']}")
    page.wait_for("dialog p", alert["description"])
    page.submit("Mark fixed")
    assert node.json("lseventlog", alert["sequence_number"])["fixed"] == "yes"
    page.go("Hosts")
    page.wait_for_row("Unknown initiators", initiator)
    page.click("Make host")
    page.wait_for("dialog code", "'iqn.2026-12.x:<script>alert(2)</script>\"'\\''&amp;'")
    assert page.texts("body script") == []


def test_no_file_of_the_page_turns_text_into_markup():
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|eval\(")
    files = list((ROOT / "mgmt/web").glob("*.js"))
    assert files
    assert [file.name for file in files if sinks.search(file.read_text())] == []


def test_a_long_list_is_paged_sorted_and_searched(node, page):
    node.svcctl("mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0:mdisk1")
    for number in range(30):
        node.ask(f"mkvdisk -name v{number} -mdiskgrp pool0 -size {number + 1}")
    page.visit(node, view="Vdisks")
    page.wait_for("footer", "25 of 30")
    assert page.texts("td.name") == [f"v{number}" for number in range(25)]
    page.click("Next")
    assert page.texts("td.name") == [f"v{number}" for number in range(25, 30)]
    page.click("Size")
    page.click("Size")
    assert page.texts("td.name")[:2] == ["v29", "v28"]
    page.fill("Search Vdisks", "V1 pool0")
    assert page.texts("td.name") == [f"v{number}" for number in (*range(19, 9, -1), 1)]


def test_every_view_fits_a_phone_and_follows_the_dark_scheme(node, page):
    def background():
        return page.script("return getComputedStyle(document.body).backgroundColor")

    node.provision("v" * 64)
    node.svcctl("mkhost -iscsiname iqn.2026-12.example:other -name", "h" * 64)
    page.visit(node)
    light = background()
    page.set_screen(360, 700, "dark")
    assert background() != light
    for view in VIEWS:
        page.go(view)
        wait_until(lambda: "Loading" not in page.texts("main")[0], view)
        assert page.script("return document.documentElement.scrollWidth") == 360, view
    page.click("Switch between light and dark")
    page.driver.refresh()
    page.wait_for("h1", "Events")
    assert background() == light


def test_a_monitor_chooses_a_password_and_gets_no_tasks(node, page):
    node.provision("data")
    node.svcctl("mkuser -name watcher -usergrp Monitor -forcepasswordchange -password", PASSWORD)
    page.expected = ["status of 403"]
    page.visit(node, user=None, view="Vdisks")
    page.log_in("watcher", "a wrong guess")
    page.wait_for("[role=alert]", "password is wrong")
    page.log_in("watcher", PASSWORD)
    page.fill("Present password", PASSWORD)
    page.fill("New password", "one of my own")
    page.fill("New password again", "one of my own")
    page.click("Change password")
    page.wait_for_row("Vdisks", "data")
    page.wait_for(".account", "watcher", "Monitor")
    assert page.texts(".tools button, .actions button") == []

    copy = Rest(node)
    copy.token = page.script("return sessionStorage['svcnode.token']")
    assert copy.call("lscurrentuser")["name"] == "watcher"
    page.click("Log out")
    page.wait_for("form", "Log in")
    wait_until(lambda: copy.try_call("lscurrentuser").status == 403, "the token to end")


def test_a_silent_node_and_an_ended_session_are_told(node, page):
    node.provision("data")
    page.expected = ["net::ERR_", "status of 403"]
    page.visit(node, view="Vdisks")
    page.wait_for(".verdict", "Healthy")
    page.click("Grow data")
    page.fill("Add", "1")
    node.stop()
    page.click("Grow")
    page.wait_for("dialog [role=alert]", "does not answer", "look before you try again")
    page.wait_for("main [role=alert]", "The node does not answer")
    page.wait_for(".verdict", "Health unknown")

    node.start()
    page.wait_for("form [role=alert]", "Your session has ended")
    page.log_in("superuser", PASSWORD)
    page.wait_for_row("Vdisks", "data", "64 MiB")
