"""What tools/demo shows, once it has built the programs."""

import json
import secrets
import shlex
import signal
import sys
import textwrap
import time

from harness.cluster import Cluster
from harness.guest import Guest
from harness.iscsi import HOST_IQN
from harness.multipath import Multipath
from harness.node import Node
from harness.oracle import SECTOR, Oracle
from harness.system import BIN, MIB

FIO = (
    "fio --name=demo --filename={disk} --direct=1 --ioengine=libaio --iodepth=8 --rw=randwrite"
    " --bsrange=512-1m --size=64m --verify=crc32c --verify_fatal=1 --verify_state_save=0 --output-format=json"
)


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(command: str, output: str) -> None:
    print(f"$ {command}", flush=True)
    if output.strip():
        print(textwrap.indent(output.rstrip(), "  "), flush=True)


def svcctl(node: Node, command: str) -> None:
    show(f"svcctl {command}", node.svcctl(command))


def configure(node: Node, host_options: str) -> None:
    heading("Starting a node on three scratch files")
    node.start()
    svcctl(node, "lsmdisk")
    heading("Making a pool and a striped vdisk, and mapping it to a host")
    svcctl(node, "mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0:mdisk1:mdisk2")
    svcctl(node, "mkvdisk -name vdisk0 -mdiskgrp pool0 -size 256 -unit mb")
    svcctl(node, f"mkhost -name host0 {host_options}")
    svcctl(node, "mkvdiskhostmap -host host0 vdisk0")


def verify_over_srp() -> None:
    heading("Booting a Linux guest with Soft-RoCE (emulated, so this takes a while)")
    with Guest() as guest, guest.node(mdisks=3, cache_mib=32, transports=["srp"]) as node:
        show("uname -sr; rdma link", guest.sh("uname -sr; rdma link"))
        configure(node, f"-srpid {guest.sh('srp_initiator_id')}")

        heading("Logging the kernel's ib_srp in")
        guest.srp_login(node)
        disk = guest.disk("ib_srp")
        listing = f"lsblk --output NAME,SIZE,VENDOR,MODEL,WWN {disk}"
        show(listing, guest.sh(f"udevadm settle; {listing}"))

        heading("Writing twice the cache's size at random, and reading it back")
        fio = FIO.format(disk=disk)
        job = json.loads(guest.sh(fio))["jobs"][0]
        written, verified = (job[side]["io_bytes"] // MIB for side in ("write", "read"))
        show(fio, f"wrote {written} MiB in {job['write']['total_ios']} commands, verified {verified} MiB")

        heading("Taking a snapshot, and then wiping the vdisk")
        svcctl(node, "mksnapshot -name before vdisk0")
        svcctl(node, "mkvdiskhostmap -host host0 before")
        for command in f"blkdiscard --force {disk}", f"cmp --bytes=64M {disk} /dev/zero && echo all zeros":
            show(command, guest.sh(command))

        heading("Reading the data back from the snapshot")
        guest.sh("srp_logout")
        guest.srp_login(node)
        fio = FIO.format(disk=guest.disk("ib_srp", 1)) + " --verify_only"
        kept = json.loads(guest.sh(fio))["jobs"][0]["read"]["io_bytes"] // MIB
        show(fio, f"verified {kept} MiB")
        svcctl(node, "lsfcmapprogress")

        heading("Logging out and stopping the node, which drains its cache")
        guest.sh("srp_logout")
        node.stop()
        show("cat node.log", node.log())
        guest.check_kernel()
    print(f"\nib_srp wrote {written} MiB to a cached, striped vdisk, and fio verified it there and in a snapshot.")
    print("The scratch files are gone.")


def serve() -> None:
    stop_signals = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
    with Node(mdisks=3, mdisk_mib=1024, rest="127.0.0.1") as node:
        configure(node, f"-iscsiname {HOST_IQN}")
        password = secrets.token_hex(8)
        node.svcctl("chuser -password", password, "superuser")
        heading("The web page (a browser will warn of its certificate, which the node signed itself)")
        print(f"https://{node.config['listen']['rest']}/   user: superuser   password: {password}")
        signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
        heading("Serving until Ctrl-C. In another terminal (iscsi-* are in the package libiscsi-bin):")
        print(f"export PATH={shlex.quote(str(BIN))}:$PATH SVCCTL_SOCKET={shlex.quote(str(node.socket))}")
        print("svcctl help")
        print("svcctl lsvdisk")
        print("svcctl mksnapshot -name monday vdisk0")
        print(f"iscsi-inq -i {HOST_IQN} {node.url()}")
        print(f"iscsi-perf -i {HOST_IQN} -t 5 {node.url()}", flush=True)
        signal.sigwait(stop_signals)
    print("\nThe node has stopped, and its scratch files are gone.")


def show_owner(cluster: Cluster, asking: Node) -> None:
    nodes = ", ".join(f"{row['name']} is {row['status']}" for row in asking.json("lsnode"))
    state = asking.vdisk()["fast_write_state"]
    print(f"{nodes}; {cluster.owner('vdisk0', asking)} owns vdisk0, whose fast_write_state is {state}", flush=True)


def fail_over() -> None:
    heading("Starting etcd, and two nodes that share two scratch files")
    with Cluster(lease="2s", mdisk_mib=256, cache_mib=128) as cluster:
        first, second = cluster.start()
        heading("Making a pool through one node, and a vdisk through the other")
        svcctl(first, "mkmdiskgrp -name pool0 -ext 16 -mdisk mdisk0:mdisk1")
        svcctl(second, "mkvdisk -name vdisk0 -mdiskgrp pool0 -size 16 -unit mb -node node1")
        svcctl(second, f"mkhost -name host0 -iscsiname {HOST_IQN}")
        svcctl(first, "mkvdiskhostmap -host host0 vdisk0")
        oracle = Oracle(16 * MIB // SECTOR)

        with Multipath(cluster.paths(first, second)) as host:
            heading("A host with an iSCSI path to each node writes 16 MiB, and sends no flush")
            oracle.fill(host)
            show_owner(cluster, first)

            heading("kill -9 of node1, whose cache memory is then deleted")
            cluster.kill(first)
            oracle.verify(host)
            print(f"The host waited {host.longest_seconds:.1f} s, and read every sector back through node2.")
            oracle.fill(host)
            print("It wrote them all again. Alone, node2 writes through.")
            cluster.wait_for_status(first, "offline", asking=second)
            show_owner(cluster, second)

            heading("Starting node1 again")
            began = time.monotonic()
            cluster.start(first)
            cluster.wait_for_status(first, "online", asking=second)
            print(f"It caught up and took its vdisk back in {time.monotonic() - began:.1f} s.")
            show_owner(cluster, second)
        for node in first, second:
            with Multipath(cluster.paths(node)) as host:
                oracle.verify(host)
            print(f"Every sector is right through {node.name}.")

        heading("Stopping both")
        for node in first, second:
            node.stop()
        show("cat node2.log", second.log())
    print("\nNo acknowledged write was lost, and the host saw no error. etcd and the scratch files are gone.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        {"": verify_over_srp, "--serve": serve, "--pair": fail_over}[" ".join(sys.argv[1:])]()
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
