"""What the system tests of FlashCopy, mirroring and migration share."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from harness.array_rig import Rig
from harness.cluster import Cluster, View
from harness.iscsi import HOST_IQN, ScsiError
from harness.multipath import Multipath
from harness.node import Node
from harness.oracle import SECTOR, Disk, Oracle
from harness.pair_fixtures import SMALL_COMMANDS
from harness.relay import Cable
from harness.system import MIB, wait_until
from harness.workload import Workload

SLOW, FAST = 1, 150  # Copy rates: 128 KiB and 2 GiB a second.
LISTINGS = "lsfcmap", "lsfcconsistgrp", "lsvdiskcopy", "lsvdiskextent", "lsmigrate", "lsmdisk -bytes"


class Site:
    """A running node or pair, with `host0`, and `pool0`, `pool1` and so on of one of `mdisks` each.

    Commands go to `node`, which a test of a pair may change.
    """

    def __init__(
        self, node: Node, mdisks: Sequence[str] = ("mdisk0", "mdisk1"), cluster: Cluster | None = None
    ) -> None:
        self.node, self.cluster = node, cluster
        self.vdisks: list[Vdisk] = []
        for number, mdisk in enumerate(mdisks):
            node.svcctl(f"mkmdiskgrp -name pool{number} -ext 16 -mdisk {mdisk}")
        node.svcctl("mkhost -name host0 -iscsiname", HOST_IQN)

    def run(self, command: str) -> str:
        return self.node.svcctl(command)

    def show(self, command: str) -> Any:
        return self.node.json(command)

    def refuses(self, refusals: dict[str, str]) -> None:
        """Each command is refused with these words, and all of them together change nothing."""
        before = [self.show(listing) for listing in LISTINGS]
        for command, reason in refusals.items():
            given = self.node.refusal(command)
            assert reason in given, f"{command}: {given}"
        assert [self.show(listing) for listing in LISTINGS] == before

    def make(self, name: str, mib: int = 4, pool: str = "pool0", options: str = "", fill: bool = True) -> "Vdisk":
        self.run(f"mkvdisk -name {name} -mdiskgrp {pool} -size {mib} -unit mb {options}")
        vdisk = Vdisk(self, name)
        if fill:
            vdisk.fill()
        return vdisk

    def start(self, command: str, *pairs: tuple["Vdisk", "Vdisk"]) -> None:
        """Runs a command that copies each source to its target at one instant."""
        with ExitStack() as instant:
            for source, target in pairs:
                instant.enter_context(source.oracle.copied_to(target.oracle))
            self.run(command)

    def free_bytes(self, pool: str) -> int:
        return int(self.show(f"lsmdiskgrp -bytes {pool}")["free_capacity"])

    def wait_for_map(self, name: str, status: str) -> None:
        wait_until(lambda: str(self.show(f"lsfcmap {name}")["status"]) == status, f"{name} to be {status}")

    def wait_for_work(self) -> None:
        wait_until(lambda: not self.show("lsprogress"), "the background work to end")

    def crash(self, lose_memory: bool = False) -> None:
        """Of a single node: kill -9, or with `lose_memory` a power cut."""
        self.node.kill()
        if lose_memory:
            self.node.lose_memory()
        for vdisk in self.vdisks:
            (vdisk.oracle.power_lost if lose_memory else vdisk.oracle.node_crashed)()

    def verify_without_cache(self, *vdisks: "Vdisk") -> None:
        """Of a single node. No cache is left to hide what the layers under it return."""
        self.node.restart()
        for vdisk in vdisks:
            vdisk.verify()


class Vdisk:
    """An existing vdisk, which is mapped once this is made, with its oracle."""

    def __init__(self, site: Site, name: str, oracle: Oracle | None = None) -> None:
        self.site, self.name = site, name
        self.lun = site.node.map(name)
        self.oracle = oracle or Oracle(int(self.view()["capacity"]) // SECTOR, vdisk=len(site.vdisks) + 1)
        self._loads = 0
        site.vdisks.append(self)

    def view(self) -> View:
        return self.site.node.vdisk(self.name)

    def copies(self, *fields: str) -> list[tuple[str, ...]]:
        return [tuple(row[field] for field in fields) for row in self.site.show(f"lsvdiskcopy {self.name}")]

    def extents(self) -> dict[str, int]:
        return {row["mdisk_name"]: int(row["number_extents"]) for row in self.site.show(f"lsvdiskextent {self.name}")}

    def connect(self) -> Disk:
        if self.site.cluster:
            return Multipath(self.site.cluster.paths(), self.lun)
        return self.site.node.login(self.lun)

    def fill(self) -> None:
        self.write(0, self.oracle.sectors * SECTOR // MIB)

    def write(self, first_mib: float, mib: float) -> None:
        """And flushes."""
        first, end = int(first_mib * MIB) // SECTOR, int((first_mib + mib) * MIB) // SECTOR
        with closing(self.connect()) as disk:
            for lba in range(first, end, 1024):
                self.oracle.write(disk, lba, min(1024, end - lba))
            self.oracle.flush(disk)

    def verify(self) -> None:
        wait_until(lambda: self.view()["status"] != "offline", f"{self.name} to come online")
        with closing(self.connect()) as disk:
            self.oracle.verify(disk)

    def require_offline(self) -> None:
        wait_until(lambda: self.view()["status"] == "offline", f"{self.name} to go offline")
        with self.site.node.login(self.lun) as session, pytest.raises(ScsiError):
            session.read(0, 1)

    @contextmanager
    def load(self, **weights: Any) -> Iterator[Workload]:
        """Verified reads, writes and unmaps, from before the block until after it. `weights` change the mix."""
        mix = replace(SMALL_COMMANDS, **weights)
        self._loads += 1
        with Workload(self.connect, self.oracle, seed=self._loads, threads=2, mix=mix, think_seconds=0.002) as load:
            load.wait_for(30)
            yield load
            if not load.errors_expected:
                load.wait_for(30)

    def snapshot(self, name: str, options: str = "") -> "Vdisk":
        return self.offspring(name, f"mksnapshot -name {name} {options} {self.name}")

    def offspring(self, name: str, command: str) -> "Vdisk":
        """The new vdisk that the command makes out of this one's contents."""
        oracle = Oracle(0)
        with self.oracle.copied_to(oracle):
            self.site.run(command)
        return Vdisk(self.site, name, oracle)


def destroy(file: Path) -> None:
    """Leaves nothing of an mdisk but its size."""
    size = file.stat().st_size
    os.truncate(file, 0)
    os.truncate(file, size)


@pytest.fixture
def make_site(make_node: Callable[..., Node]) -> Callable[..., Site]:
    """make_site(pools=2, **options of Node): a single node, by default with three mdisks of 15 extents."""

    def make(pools: int = 2, **options: Any) -> Site:
        return Site(
            make_node(**{"mdisks": 3, "cache_mib": 16} | options), [f"mdisk{number}" for number in range(pools)]
        )

    return make


@pytest.fixture
def site(make_site: Callable[..., Site]) -> Site:
    return make_site()


@pytest.fixture
def cabled_site(make_rig: Callable[..., Rig], request: pytest.FixtureRequest) -> tuple[Site, list[Cable]]:
    """A single node whose two pools each hang on a cable of their own. The first is LUN 1.

    Its parameter, if any, is `no_path_timeout`.
    """
    rig = make_rig(no_path_timeout=getattr(request, "param", "300ms"))
    for cable in rig.cables:
        rig.add_lun(cables=[cable])
    rig.node.start()
    rig.node.wait_for_mdisks(2)
    return Site(rig.node, [rig.mdisk(lun)["name"] for lun in rig.array.files]), rig.cables
