"""A mapped vdisk together with its oracle, and the mishaps that both must learn of."""

import random
from typing import Any

from harness.iscsi import Session
from harness.node import Node
from harness.oracle import SECTOR, Oracle
from harness.system import MIB, wait_until
from harness.workload import Workload


class Volume:
    """Provisioned once made, with mkvdisk's `options`."""

    def __init__(self, node: Node, name: str = "vdisk0", mib: int = 96, options: str = "") -> None:
        self.node, self.name = node, name
        self.lun = node.provision(name, mib, options)
        self.oracle = Oracle(mib * MIB // SECTOR, vdisk=int(node.vdisk(name)["vdisk_UID"][-15:], 16))

    def login(self) -> Session:
        return self.node.login(self.lun)

    def load(self, seed: int = 0, **options: Any) -> Workload:
        return Workload(self.login, self.oracle, seed=seed, **options)

    def fill(self) -> None:
        with self.login() as session:
            self.oracle.fill(session)

    def verify(self) -> None:
        with self.login() as session:
            self.oracle.verify(session)

    def grow(self, mib: int) -> None:
        self.node.svcctl(f"expandvdisksize -size {mib} -unit mb", self.name)
        self.oracle.grow(mib * MIB // SECTOR)
        with self.login() as session:
            assert session.block_count() == self.oracle.sectors

    def crash_under_load(self, seed: int, most_commands: int = 600, **options: Any) -> None:
        """kill -9, after a number of commands that `seed` picks."""
        with self.load(seed, **options) as load:
            load.wait_for(random.Random(seed).randint(20, most_commands))
            load.expect_errors()
            self.node.kill()
        self.oracle.node_crashed()

    def lose_memory(self) -> None:
        """Turns the crash that went before into a power cut."""
        self.node.lose_memory()
        self.oracle.power_lost()

    def wait_until_online(self) -> None:
        wait_until(lambda: self.node.vdisk(self.name)["status"] == "online", f"{self.name} to come online")
