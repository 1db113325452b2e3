"""What the system tests of paired nodes share."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import Any

import pytest

from harness.cluster import Cluster
from harness.iscsi import IscsiError, Session
from harness.multipath import Multipath
from harness.node import Node
from harness.oracle import SECTOR, Oracle
from harness.system import MIB
from harness.workload import Mix, Workload

SMALL_COMMANDS = Mix(sizes=(1, 8, 8, 64, 256))
NO_FAILOVER = "30s"  # A lease that no stall of the machine outlasts.
SHORT_LEASE = "1s"  # For tests that need a pair only for a moment, and then wait out leases.
DIRTY_SECTORS = 512


@pytest.fixture
def make_cluster() -> Iterator[Callable[..., Cluster]]:
    """make_cluster(nodes=2, start=True, **options of Cluster), over an array and with the default lease."""
    with ExitStack() as cleanup:

        def make(nodes: int = 2, start: bool = True, **options: Any) -> Cluster:
            usual: dict[str, Any] = {"array": True, "lease": "2s", "cache_mib": 32}
            cluster = cleanup.enter_context(Cluster(nodes, **usual | options))
            cleanup.callback(lambda: print(cluster.logs()))  # pytest shows it only for a failure.
            if start:
                cluster.start()
            return cluster

        yield make


class PairVolume:
    """A mapped vdisk that prefers `home`, with its oracle. Provisioned and filled once made.

    By default it is small enough for the cache to take every write, whatever the array does.
    """

    def __init__(self, cluster: Cluster, home: Node, name: str = "vdisk0", mib: int = 2, options: str = "") -> None:
        self.cluster, self.home, self.name = cluster, home, name
        place = f"-iogrp {home.config['cluster']['io_group']} -node {home.name}" if "cluster" in home.config else ""
        self.lun = home.provision(name, mib, f"{place} {options}")
        self.oracle = Oracle(mib * MIB // SECTOR, vdisk=int(home.vdisk(name)["vdisk_UID"][-15:], 16))
        self._seeds = random.Random(name)
        self.overwrite(home)

    def host(self, *nodes: Node, **options: Any) -> Multipath:
        """Through these nodes in this order, by default through the first two."""
        return Multipath(self.cluster.paths(*nodes), self.lun, **options)

    def login(self, node: Node, **options: Any) -> Session:
        return self.cluster.path(node).login(self.lun, **options)

    @contextmanager
    def load(
        self, *nodes: Node, mix: Mix = SMALL_COMMANDS, think_seconds: float = 0.01, **options: Any
    ) -> Iterator[Workload]:
        """Verified I/O that must see no error, from four threads. Two try the nodes in order, and two in reverse."""
        paths = self.cluster.paths(*nodes)
        self.hosts = [Multipath(order, self.lun, **options) for order in (paths, paths[::-1]) * 2]
        seed, hosts = self._seeds.getrandbits(32), cycle(self.hosts)
        workload = Workload(
            lambda: next(hosts), self.oracle, seed=seed, threads=len(self.hosts), mix=mix, think_seconds=think_seconds
        )
        with workload:
            try:
                workload.wait_for(50)
                yield workload
                if not workload.errors_expected:
                    workload.wait_for(50)
            except BaseException:
                workload.expect_errors()
                for cable in self.cluster.cables.values():
                    cable.mend()  # Or the workload's threads would wait on.
                raise
            finally:
                if workload.errors_expected:
                    for host in self.hosts:
                        host.queue_seconds = 0

    def setbacks(self) -> list[str]:
        """What the last load's hosts had to retry."""
        return [f"{path.portal}: {error}" for host in self.hosts for path, error in host.setbacks]

    def overwrite(self, *nodes: Node) -> None:
        """Every sector, and a flush."""
        with self.host(*nodes) as host:
            self.oracle.fill(host)
            self.oracle.flush(host)

    def verify(self, *nodes: Node) -> None:
        """Through each of these nodes, by default each of the first two that runs."""
        for node in nodes or [node for node in self.cluster.nodes[:2] if node.running]:
            with self.host(node) as host:
                self.oracle.verify(host)

    def is_served_by(self, node: Node, seconds: float = 1) -> bool:
        """One attempt to read what `leave_dirty` writes. Stale data raises."""
        try:
            with self.login(node, seconds=seconds) as session:
                self.oracle.read(session, 0, DIRTY_SECTORS)
        except (IscsiError, TimeoutError):
            return False
        return True

    def leave_dirty(self, through: Node | None = None) -> None:
        """Stalls the owner's cable, and then has writes acknowledged that the array is seen to lack.

        The vdisk must have no other load, as a command that waits for the array would hold these up.
        """
        self.cluster.cables[self.home].stall()
        with self.host(through or self.home) as host:
            for lba in range(0, DIRTY_SECTORS, 64):
                self.oracle.write(host, lba, 64)
            self.last_dirty_sector = host.read(DIRTY_SECTORS - 1, 1)
        assert not self.array_has_last_write()

    def array_has_last_write(self) -> bool:
        assert self.cluster.array
        return self.cluster.array.holds(self.last_dirty_sector)


def unplug(cluster: Cluster, *nodes: Node) -> None:
    """Empties the stalled cables of nodes that have died, and mends them."""
    for node in nodes:
        cluster.cables[node].cut()
        cluster.cables[node].mend()


def verify_on_array(cluster: Cluster, *volumes: PairVolume) -> None:
    """The array alone must hold it all: no cache is left to hide a stale destage."""
    nodes = [node for node in cluster.nodes if node.running]
    for node in nodes:
        node.stop()
        assert not (node.state_dir / "cache.dump").exists()
        node.lose_memory()
    cluster.start(nodes[-1])
    for volume in volumes:
        volume.verify(nodes[-1])
