"""Takes the README's picture of the web page: a pair under load, with one cable to its array cut."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from harness.browser import Browser
from harness.cluster import Cluster
from harness.node import Node
from harness.oracle import SECTOR, Oracle
from harness.rest import PASSWORD, superuser
from harness.system import MIB
from harness.workload import Mix, Workload

CHART_SECONDS = 60
COPIED_MIB = 128
# Each host has one vdisk: its name, mkvolume's options, the load on it, and the pause between commands.
HOSTS = {
    "db1": ("orders", "-pool fast -size 2gb", Mix(read=70, write=30, fua=0, unmap=0, sizes=(16,)), 0.002),
    "mail1": ("mailboxes", "-pool fast -size 20gb -thin", Mix(read=50, write=40, unmap=0, sizes=(8, 64)), 0.005),
    "backup1": ("archive", "-pool bulk -size 1gb", Mix(read=5, write=95, fua=0, unmap=0, sizes=(512,)), 0.01),
}


def load_of(host: str, nodes: list[Node]) -> Workload:
    """With one session to each node."""
    vdisk, _, mix, think_seconds = HOSTS[host]
    logins = iter([partial(node.login, initiator=f"iqn.2026-12.example:{host}") for node in nodes])
    oracle = Oracle(32 * MIB // SECTOR, vdisk=int(nodes[0].vdisk(vdisk)["id"]) + 1)
    return Workload(lambda: next(logins)(), oracle, threads=len(nodes), mix=mix, think_seconds=think_seconds)


def configure(node: Node) -> None:
    node.svcctl("mkmdiskgrp -name fast -ext 64 -mdisk mdisk0:mdisk1")
    node.svcctl("mkmdiskgrp -name bulk -ext 64 -mdisk mdisk2")
    for host, (vdisk, options, _, _) in HOSTS.items():
        node.svcctl(f"mkvolume -name {vdisk} {options}")
        node.svcctl(f"mkhost -name {host} -iscsiname iqn.2026-12.example:{host}")
        node.svcctl(f"mkvdiskhostmap -host {host} {vdisk}")
    # A copy passes over zeros at once, so those that are to be copied need data.
    for lun, vdisk in enumerate(("ledger", "reports"), 1):
        node.svcctl(f"mkvolume -name {vdisk} -pool fast -size {COPIED_MIB}")
        node.svcctl(f"mkvdiskhostmap -host db1 {vdisk}")
        with node.login(lun, initiator="iqn.2026-12.example:db1") as session:
            for mib in range(COPIED_MIB):
                session.write(mib * MIB // SECTOR, b"x" * MIB)


@contextmanager
def scene(seconds: float = CHART_SECONDS) -> Iterator[Node]:
    with Cluster(lease="5s", array=True, mdisks=3, mdisk_mib=4096, cache_mib=128, rest="127.0.0.1") as cluster:
        assert cluster.array
        first = cluster.nodes[0]
        spare = cluster.relay.cable(cluster.array)
        first.config["backend"]["paths"] += [spare.url(lun) for lun in cluster.array.files]
        nodes = cluster.start()
        configure(first)
        with ExitStack() as loads:
            for host in "db1", "mail1":
                loads.enter_context(load_of(host, nodes))
            time.sleep(seconds * 0.4)
            loads.enter_context(load_of("backup1", nodes))
            first.svcctl("addvdiskcopy -mdiskgrp bulk -syncrate 50 ledger")
            time.sleep(seconds * 0.4)
            first.svcctl("migratevdisk -vdisk reports -mdiskgrp bulk -rate 50")
            spare.cut()
            time.sleep(seconds * 0.2)
            yield first


def main(file: Path) -> None:
    with Browser() as browser, scene() as node:
        browser.driver.get(superuser(node).url)
        browser.log_in("superuser", PASSWORD)
        browser.wait_for(".box.critical", "down")
        browser.wait_for(".health", "problem")
        browser.wait_for(".gauges", "Mirror")
        browser.set_screen(1400, browser.script("return document.documentElement.scrollHeight"))
        browser.screenshot(file)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
