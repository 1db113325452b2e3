"""Two systems in a partnership, for the tests of remote copy."""

import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pytest

from harness.cluster import View
from harness.copy_fixtures import Site, Vdisk
from harness.iscsi import IscsiError, ScsiError
from harness.node import Node
from harness.oracle import SECTOR
from harness.system import free_port, wait_until
from harness.wire import Wire

SECRET = "correct horse"


def listen_for_partners(node: Node) -> None:
    node.config["fabric"] = {"listen": f"127.0.0.1:{free_port()}"}


def fabric_address(node: Node) -> str:
    return str(node.config["fabric"]["listen"])


def wait_for_partnership(node: Node, status: str) -> View:
    def view() -> View | None:
        row: View = node.json("lspartnership")[1]
        return row if row["partnership"] == status else None

    return wait_until(view, f"the partnership to be {status} on {node.name}")


class Sites:
    """`near` and `far`, connected once made. With `wires`, single nodes reach each other through those."""

    def __init__(self, near: Site, far: Site, wires: tuple[Wire, ...] = ()) -> None:
        self.near, self.far, self.wires = near, far, wires
        addresses = [wire.address for wire in wires] or [fabric_address(site.node) for site in (near, far)]
        for site, address in zip((far, near), addresses, strict=True):
            site.node.svcctl(f"mkippartnership -clusterip {address} -chapsecret", SECRET)
        self.wait_until_connected()

    def wait_until_connected(self) -> None:
        for site in self.near, self.far:
            wait_for_partnership(site.node, "fully_configured")

    def cut(self) -> None:
        for wire in self.wires:
            wire.cut()

    def mend(self) -> None:
        for wire in self.wires:
            wire.mend()
        self.wait_until_connected()

    def relate(self, name: str, options: str = "", mib: int = 4, fill: bool = True) -> tuple[Vdisk, Vdisk]:
        """Makes a stopped relationship, and a mapped vdisk of its name on each system. They share an oracle."""
        master = self.near.make(name, mib, fill=fill)
        self.far.run(f"mkvdisk -name {name} -mdiskgrp pool0 -size {mib}")
        self.near.run(f"mkrcrelationship -name {name} -master {name} -aux {name} {options}")
        return master, Vdisk(self.far, name, master.oracle)

    def replicate(self, name: str, options: str = "", mib: int = 4, fill: bool = True) -> tuple[Vdisk, Vdisk]:
        """The same, and the first copy is made."""
        vdisks = self.relate(name, options, mib, fill)
        self.near.run(f"startrcrelationship -wait {name}")
        return vdisks


def wait_for_state(site: Site, name: str, state: str, listing: str = "lsrcrelationship") -> View:
    def view() -> View | None:
        row: View = site.show(f"{listing} {name}")
        return row if row["state"] == state else None

    return wait_until(view, f"{name} to be {state}")


def require_write_protected(vdisk: Vdisk) -> None:
    with vdisk.site.node.login(vdisk.lun) as session, pytest.raises(ScsiError) as refusal:
        session.write(0, bytes(SECTOR))
    assert refusal.value.sense == (0x7, 0x27, 0x00)


class Journal:
    """Numbered writes that each wait for the one before, in turn to places all over some vdisks."""

    SPACING = 256  # Sectors. No two places share a region.

    def __init__(self, *vdisks: Vdisk) -> None:
        self._vdisks = vdisks
        places = [(which, lba) for which, each in enumerate(vdisks) for lba in self._places(each)]
        # Against the direction of copies, so that one that is cut short is never a state of the journal.
        self._turns = sorted(places, key=lambda place: (-place[1], place[0]))
        self.acknowledged_at: list[float] = []  # Of the writes 1, 2, ...

    def _places(self, vdisk: Vdisk) -> range:
        return range(0, vdisk.oracle.sectors, self.SPACING)

    @property
    def acknowledged(self) -> int:
        return len(self.acknowledged_at)

    def go_round(self) -> None:
        """Writes each place once."""
        goal = self.acknowledged + len(self._turns)
        self._write_until(lambda: self.acknowledged == goal)

    def fill_gaps(self) -> None:
        """Writes between the places, so that an update has much to send."""
        for vdisk in self._vdisks:
            with closing(vdisk.connect()) as disk:
                for lba in self._places(vdisk):
                    disk.write(lba + 1, b"g" * (self.SPACING - 1) * SECTOR)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Until the block ends or a write fails. It has gone round before the block begins."""
        ended = threading.Event()

        def write() -> None:
            try:
                self._write_until(lambda: ended.wait(0.001))
            except IscsiError:
                return

        goal = self.acknowledged + len(self._turns)
        writer = threading.Thread(target=write)
        writer.start()
        try:
            wait_until(lambda: self.acknowledged >= goal, "the journal to go round")
            yield
        finally:
            ended.set()
            writer.join()

    def _write_until(self, is_over: Callable[[], bool]) -> None:
        with ExitStack() as stack:
            disks = [stack.enter_context(closing(vdisk.connect())) for vdisk in self._vdisks]
            while not is_over():
                which, lba = self._turns[self.acknowledged % len(self._turns)]
                disks[which].write(lba, struct.pack("<Q", self.acknowledged + 1) * (SECTOR // 8))
                self.acknowledged_at.append(time.time())

    def numbers(self, *copies: Vdisk) -> list[int]:
        """What these have at each place, in the order of the writes."""
        with ExitStack() as stack:
            disks = [stack.enter_context(closing(copy.connect())) for copy in copies]
            sectors = [disks[which].read(lba, 1) for which, lba in self._turns]
        return [struct.unpack_from("<Q", sector)[0] for sector in sectors]

    def instant(self, *copies: Vdisk) -> int:
        """The last write that these have. They must be just as the vdisks were after it."""
        found, count = self.numbers(*copies), len(self._turns)
        last = max(found)
        assert found == [max(0, last - (last - 1 - turn) % count) for turn in range(count)]
        return last

    def acknowledged_by(self, moment: float) -> int:
        return sum(each < moment for each in self.acknowledged_at)


@pytest.fixture
def make_lone_site(make_node: Callable[..., Node]) -> Callable[..., Site]:
    """make_lone_site(name, cores=None, **options of Node): a single node with one pool and a fabric address."""

    def make(name: str, cores: list[int] | None = None, **options: Any) -> Site:
        node = make_node(start=False, name=name, **{"mdisks": 1, "mdisk_mib": 512, "cache_mib": 16} | options)
        listen_for_partners(node)
        if cores:
            node.config["cores"] = cores
        node.start()
        return Site(node, ["mdisk0"])

    return make


@pytest.fixture
def sites(make_lone_site: Callable[..., Site]) -> Iterator[Sites]:
    """Two single nodes, `east` and `west`, with wires between them."""
    near, far = make_lone_site("east"), make_lone_site("west")
    with ExitStack() as cleanup:
        ports = [int(fabric_address(site.node).rpartition(":")[2]) for site in (near, far)]
        yield Sites(near, far, tuple(cleanup.enter_context(Wire(port)) for port in ports))
