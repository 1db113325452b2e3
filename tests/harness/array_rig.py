"""A node whose only back end is an array behind cables."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from harness.arrays import Array
from harness.iscsi import HOST_IQN
from harness.node import Node
from harness.relay import Cable, Relay
from harness.system import wait_until

View = dict[str, str]


class Rig:
    """The node is made stopped: add LUNs, then start it. `backend` holds keys of the node's [backend] table."""

    def __init__(self, cables: int = 2, cache_mib: int = 64, **backend: Any) -> None:
        with ExitStack() as parts:
            self.array = parts.enter_context(Array())
            self.relay = parts.enter_context(Relay())
            self.node = parts.enter_context(Node(mdisks=0, cache_mib=cache_mib))
            self.cables = [self.relay.cable(self.array) for _ in range(cables)]
            self._parts = parts.pop_all()
        self.paths: list[str] = []
        self.vdisks: list[str] = []
        self.node.config["backend"] = {"paths": self.paths, **backend}

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        with self._parts:
            self.mend_all()  # So that the node can drain.

    def mend_all(self) -> None:
        for cable in self.relay.cables:
            cable.stop_answering()
            cable.mend()

    def add_lun(self, mib: int = 128, sector_bytes: int = 512, cables: Sequence[Cable] = ()) -> int:
        """A LUN that the node's next start reaches over `cables`, by default all."""
        lun = self.array.add_lun(mib, sector_bytes)
        self.paths += [cable.url(lun) for cable in cables or self.cables]
        return lun

    def path_views(self, lun: int) -> dict[Cable, View]:
        """The rows of lsmdiskpath that lead to a LUN."""
        views = {view["path"]: view for view in self.node.json("lsmdiskpath")}
        return {cable: views[cable.url(lun)] for cable in self.relay.cables if cable.url(lun) in views}

    def path_state(self, lun: int, cable: Cable) -> str | None:
        return self.path_views(lun).get(cable, {}).get("state")

    def wait_for_paths(self, lun: int, cables: Sequence[Cable] = (), active: bool = True) -> None:
        """Until each of `cables`, by default all, is active, or until none is."""
        wait_until(
            lambda: all((self.path_state(lun, cable) == "active") == active for cable in cables or self.cables),
            f"paths to LUN {lun} to be {'active' if active else 'out of use'}",
        )

    def mdisk(self, lun: int) -> View:
        """The detailed view, with sizes in bytes."""
        name = next(iter(self.path_views(lun).values()))["mdisk_name"]
        return dict(self.node.json("lsmdisk -bytes", name))

    def vdisk_on(self, lun: int, options: str = "", mib: int = 16) -> int:
        """Makes a vdisk in a pool of this LUN alone, maps it to `host0`, and returns the host's LUN."""
        mdisk = self.mdisk(lun)
        if mdisk["mode"] == "unmanaged":
            self.node.svcctl(f"mkmdiskgrp -name pool{lun} -ext 16 -mdisk", mdisk["name"])
        return self._make_vdisk(f"-mdiskgrp pool{lun} -size {mib} -unit mb {options}")

    def import_image(self, lun: int, options: str = "") -> int:
        """As `vdisk_on`, in image mode."""
        self.node.svcctl(f"mkmdiskgrp -name pool{lun} -ext 16")
        return self._make_vdisk(f"-mdiskgrp pool{lun} -vtype image -mdisk {self.mdisk(lun)['name']} {options}")

    def _make_vdisk(self, options: str) -> int:
        name, host_lun = f"vdisk{len(self.vdisks)}", len(self.vdisks)
        self.node.svcctl(f"mkvdisk -name {name} {options}")
        if not self.vdisks:
            self.node.svcctl("mkhost -name host0 -iscsiname", HOST_IQN)
        self.vdisks.append(name)
        self.node.svcctl("mkvdiskhostmap -host host0 -scsi", host_lun, name)
        return host_lun
