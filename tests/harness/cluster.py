"""Real svcnode processes that form a cluster, with an etcd of their own.

    with Cluster(array=True) as cluster:
        first, second = cluster.start()
        lun = first.provision(options="-node node1")
        cluster.kill(first)
        with Multipath(cluster.paths(), lun) as host: ...
        cluster.start(first)

For nodes in the guest: Cluster(make_node=guest.node, etcd=guest.create(Etcd, tick_ms=200), provider="verbs").
"""

import json
import signal
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from harness.arrays import Array
from harness.etcd import Etcd
from harness.multipath import Path
from harness.node import Node
from harness.relay import Cable, Relay
from harness.system import free_port, wait_until
from harness.wire import Wire

View = dict[str, str]


class Cluster:
    """Made with etcd running and the nodes stopped: node1 and node2 in I/O group 0, and so on.

    The mdisks are files that all nodes share or, with `array`, LUNs that each reaches over a cable of its own.
    An `Array` that is passed in, such as one in the guest, is reached with no cable.
    With `wires`, a `Wire` leads to each node's fabric port, and from each node to etcd.
    `options` are those of `make_node`. A node's `config` may be changed before any start.
    """

    def __init__(
        self,
        nodes: int = 2,
        *,
        lease: str = "1s",
        array: bool | Array = False,
        mdisks: int = 2,
        mdisk_mib: int = 128,
        wires: bool = False,
        provider: str = "tcp",
        make_node: Callable[..., Node] = Node,
        etcd: Etcd | None = None,
        **options: Any,
    ) -> None:
        self.lease = lease
        self.nodes: list[Node] = []
        self.cables: dict[Node, Cable] = {}
        self.fabric_wires: dict[Node, Wire] = {}
        self.etcd_wires: dict[Node, Wire] = {}
        self._mdisks, self._mdisk_mib, self._wires, self._provider = mdisks, mdisk_mib, wires, provider
        self._make_node, self._options = make_node, {"cache_mib": 16} | options
        self._paths: dict[Node, Path] = {}
        with ExitStack() as parts:
            self._parts = parts
            self.etcd = self._parts.enter_context(etcd or Etcd())
            self.etcd.start()
            self.array = self._parts.enter_context(Array() if array is True else array) if array else None
            self._cabled = array is True
            if self._cabled:
                self.relay = self._parts.enter_context(Relay())
            if self.array:
                for _ in range(mdisks):
                    self.array.add_lun(mdisk_mib)
            for number in range(nodes):
                self.add_node(io_group=number // 2)
            self._parts = parts.pop_all()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        """Kills the nodes that run. Raises if one has ended by itself, or has reported a bug."""
        self._parts.close()

    def add_node(self, io_group: int = 0, name: str = "", **options: Any) -> Node:
        """A stopped node that will join when it starts."""
        holds_files = not self.array and not self.nodes
        options = self._options | {"mdisks": self._mdisks if holds_files else 0, "mdisk_mib": self._mdisk_mib} | options
        node = self._parts.enter_context(self._make_node(name=name or f"node{len(self.nodes) + 1}", **options))
        self._parts.callback(lambda: node.kill() if node.running else None)
        self.nodes.append(node)

        config, port = node.config, free_port()
        address = next(iter(config["listen"].values()))[0].rpartition(":")[0]
        config["fabric"] = {"listen": f"{address}:{port}", "provider": self._provider}
        config["cluster"] = {"name": "lab", "io_group": io_group, "lease": self.lease} | self.etcd.settings()
        if self.array:
            url = self.array.url
            if self._cabled:
                self.cables[node] = self.relay.cable(self.array)
                url = self.cables[node].url
            patient = {"probe_interval": "100ms", "io_timeout": "100s", "no_path_timeout": "100s"}
            config["backend"] = {"paths": [url(lun) for lun in self.array.files], **patient}
        elif not holds_files:
            config["backend"]["paths"] = [str(self.nodes[0].directory / "*.img")]
        if self._wires:
            self.fabric_wires[node] = self._parts.enter_context(Wire(port))
            self.etcd_wires[node] = self._parts.enter_context(Wire(self.etcd.port))
            config["fabric"]["advertise"] = self.fabric_wires[node].address
            config["cluster"]["etcd"] = [f"http://{self.etcd_wires[node].address}"]
        node.config = config  # In the guest, attributes travel by value.
        return node

    def logs(self) -> str:
        return "\n".join(f"---- {node.name}\n{node.log()}" for node in self.nodes)

    # Processes.

    def start(self, *nodes: Node) -> list[Node]:
        """Starts these nodes, by default all that are stopped, and returns them once they are online."""
        started = list(nodes) or [node for node in self.nodes if not node.running]
        for node in started:
            node.start()
        self.wait_until_online(*started)
        if self.array and not started[0].json("lsmdiskgrp"):
            started[0].wait_for_mdisks(len(self.array.files))
        return started

    def kill(self, *nodes: Node, lose_memory: bool = True) -> None:
        """kill -9. None of them lives to see another die."""
        self.freeze(*nodes)
        for node in nodes:
            node.kill()
            if lose_memory:
                node.lose_memory()

    def freeze(self, *nodes: Node) -> None:
        for node in nodes:
            node.send(signal.SIGSTOP)

    def thaw(self, *nodes: Node) -> None:
        for node in nodes:
            node.send(signal.SIGCONT)

    def fail_power(self, *nodes: Node) -> None:
        """SIGPWR to all at once. When they have exited, their memory goes."""
        for node in nodes:
            node.send(signal.SIGPWR)
        for node in nodes:
            status = node.wait_for_exit()
            assert status == 0, f"{node.name} exited with {status} on SIGPWR"
            node.lose_memory()

    # What the nodes say.

    def ask(self, node: Node, command: str) -> Any:
        """As `Node.json`, but None while the node cannot answer, as when it restarts itself."""
        node.require_alive()
        name, _, rest = command.partition(" ")
        done = node.try_svcctl(f"{name} -json {rest}")
        return json.loads(done.stdout) if done.returncode == 0 else None

    def view(self, node: Node, asking: Node | None = None) -> View:
        """The node's row in lsnode, by default in its own. Empty if there is none."""
        rows = self.ask(asking or node, "lsnode") or []
        return next((dict(row) for row in rows if row["name"] == node.name), {})

    def status(self, node: Node, asking: Node | None = None) -> str | None:
        return self.view(node, asking).get("status")

    def wait_for_status(self, node: Node, status: str, asking: Node | None = None) -> None:
        wait_until(lambda: self.status(node, asking) == status, f"{node.name} to be {status}")

    def wait_until_online(self, *nodes: Node) -> None:
        """Until each of these, by default of all that run, says so of itself."""
        for node in nodes or [node for node in self.nodes if node.running]:
            self.wait_for_status(node, "online")
            self.path(node)

    def owner(self, vdisk: str, asking: Node) -> str | None:
        """The name of the node that serves a vdisk."""
        views, rows = self.ask(asking, f"lsvdisk {vdisk}"), self.ask(asking, "lsnode")
        if not views or not rows:
            return None
        return next((str(row["name"]) for row in rows if row["id"] == views[0]["owner_node_id"]), None)

    def wait_for_owner(self, vdisk: str, node: Node) -> None:
        wait_until(lambda: self.owner(vdisk, node) == node.name, f"{node.name} to own {vdisk}")

    def wait_until_drained(self) -> None:
        """Until etcd has it on record that a lone node's cache holds nothing that the back end lacks."""
        wait_until(lambda: '"drained":true' in self.etcd.ctl("get", "--prefix", ""), "the cache to drain")

    # Hosts.

    def path(self, node: Node) -> Path:
        """The way to a node over iSCSI. It stays known while the node is down."""
        if node not in self._paths:
            name = wait_until(lambda: self.view(node).get("iscsi_name"), f"the iSCSI name of {node.name}")
            self._paths[node] = Path(next(iter(node.config["listen"].get("iscsi", [])), ""), name)
        return self._paths[node]

    def paths(self, *nodes: Node) -> list[Path]:
        """To these nodes, by default the first two."""
        return [self.path(node) for node in nodes or self.nodes[:2]]
