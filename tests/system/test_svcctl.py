"""svcctl's conventions: help, output forms, refusals, and the control socket."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.node import Node
from harness.system import BIN, ROOT, output_of, run


@pytest.fixture(scope="module")
def lab():
    """A node with two vdisks and a host, which no test changes."""
    with Node() as node:
        node.start()
        node.provision("db", mib=64)
        node.provision("db log", mib=24)
        yield node


def svcctl(*words):
    return run(["env", "-u", "SVCCTL_SOCKET", BIN / "svcctl", *words])


def test_every_command_has_help_with_no_node():
    names = re.findall(r"^  ([a-z]+)  ", output_of(svcctl("help")), re.MULTILINE)
    assert {"lsnode", "mkvdisk", "hostsetup"} <= set(names)
    for name in names:
        assert output_of(svcctl("help", name)).startswith(f"Usage: svcctl {name}")
    assert output_of(svcctl("mkvdisk", "-h")) == output_of(svcctl("help", "mkvdisk"))


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["lsvdsk"], "CMMVC7205E There is no command lsvdsk; did you mean lsvdisk?"),
        (["mkvdisk", "-mdiskgroup", "p"], "did you mean -mdiskgrp?"),
        (["mkvolume", "-rsize", "2%"], "CMMVC5709E mkvolume has no option -rsize; see svcctl help"),
        (["lsnode"], "SVCCTL_SOCKET"),
        (["--socket", "/nonexistent/control.sock", "lsnode"], "start svcnode"),
        ([], "Usage:"),
    ],
)
def test_mistakes_get_advice_with_no_node(words, reason):
    done = svcctl(*words)
    assert (done.returncode, done.stdout) == (1, "")
    assert reason in done.stderr


@pytest.mark.parametrize("page", ["commands", "state-machines"])
def test_generated_pages_are_current(page):
    current = output_of(run([BIN / "svcnode", "--reference", page]))
    assert (ROOT / f"docs/{page}.md").read_text() == current, f"run: svcnode --reference {page} > docs/{page}.md"


def test_the_socket_may_come_from_the_environment_and_prefixes_are_optional(lab):
    done = run(["env", f"SVCCTL_SOCKET={lab.socket}", BIN / "svcctl", "svcinfo", "lsnode"])
    assert (done.stdout, done.stderr) == (lab.svcctl("lsnode"), "")
    assert output_of(svcctl("LsNode", f"--socket={lab.state_dir}\r")) == done.stdout


def test_every_event_is_in_the_manual():
    sources = [file for layer in ["drivers", "cache", "vdisk", "mgmt"] for file in (ROOT / layer).rglob("*.[hc]*")]
    kinds = re.findall(r"EventKind \w+\{\s*(\d+),\s*(true|false)", "".join(file.read_text() for file in sources))
    listed = re.findall(r"^\| (\d+) \| (alert|message) \|", (ROOT / "docs/events.md").read_text(), re.MULTILINE)
    assert listed == sorted((number, "alert" if alert == "true" else "message") for number, alert in kinds)


def test_every_listing_says_the_same_in_text_and_json(lab):
    for name in ["lsnode", "lsiogrp", "lsportip", "lsmdisk", "lsmdiskgrp", "lsvdisk", "lshost", "lshostvdiskmap"]:
        header, *lines = (line.split("!") for line in lab.svcctl(f"{name} -delim !").splitlines())
        assert lines
        assert [dict(zip(header, line, strict=True)) for line in lines] == lab.json(name)
        assert lab.svcctl(f"{name} -nohdr").count("\n") == len(lines)


def test_detailed_views_have_the_shapes_that_clients_expect(lab):
    vdisk, copy = lab.svcctl("lsvdisk -delim ! db").split("\n\n")
    assert "\ncapacity!64.00MB\n" in vdisk
    assert copy.startswith("copy_id!0\n")
    vdisk, copy = lab.json("lsvdisk -bytes 1")
    assert (vdisk["name"], vdisk["capacity"], copy["real_capacity"]) == ("db log", str(24 << 20), str(24 << 20))
    assert re.fullmatch("6[0-9A-F]{31}", vdisk["vdisk_UID"])
    assert "\n\n" not in lab.svcctl("lshost host0") + lab.svcctl("lssystem") + lab.svcctl("lsmdiskgrp pool0")
    assert lab.json("lshost host0")["nodes"][0]["iscsi_name"].startswith("iqn.")
    assert lab.json("lssystem")["code_level"].startswith("8.3.1.0 ")
    assert (lab.svcctl("lshostcluster"), lab.json("lshostcluster")) == ("", [])


def test_filters(lab):
    def names(condition):
        return [row["name"] for row in lab.json("lsvdisk -filtervalue", condition)]

    assert names("name=db") == ["db"]
    assert names("mdisk_grp_name=pool0:name=db*") == ["db", "db log"]
    assert names("capacity<32mb") == ["db log"]
    assert names("vdisk_UID=" + lab.vdisk("db")["vdisk_UID"].lower()) == ["db"]
    assert names("name=none") == []
    assert "did you mean name?" in lab.refusal("lsvdisk -filtervalue nam=db")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("lsvdisk nothing", 5754),
        ("lshost 99999999999999999999999", 5754),
        ("lsnode 2", 5754),
        ("rmvdisk nothing", 5753),
        ("rmvdisk", 5701),
        ("rmvdisk db", 5840),
        ("rmvdisk db 1", 5709),
        ("rmhost host0", 5871),
        ("rmmdiskgrp pool0", 5818),
        ("mkvdisk -size 1", 5707),
        ("mkvdisk -mdiskgrp pool0", 5707),
        ("mkvdisk -mdiskgrp pool0 -size 1 -name db", 6035),
        ("mkvdisk -mdiskgrp pool0 -size 1 -name 7up", 6527),
        ('mkvdisk -mdiskgrp pool0 -size 1 -name "x\'; DROP TABLE records"', 6527),
        ("mkvdisk -mdiskgrp pool0 -size 1 -size 2", 5713),
        ("mkvdisk -mdiskgrp pool0 -size 1g -unit mb", 5713),
        ("mkvdisk -mdiskgrp pool0 -size 0", 5767),
        ("mkvdisk -mdiskgrp pool0 -size -1", 5767),
        ("mkvdisk -mdiskgrp pool0 -size 1000 -unit b", 5767),
        ("mkvdisk -mdiskgrp pool0 -size 512 -unit b -blocksize 4096", 5767),
        ("mkvdisk -mdiskgrp pool0 -size 99999999999 -unit pb", 5767),
        ("mkvdisk -mdiskgrp pool0 -size 1 -cache sometimes", 5767),
        ("mkvdisk -mdiskgrp pool0 -size 1 -node 2", 5753),
        ("mkvdisk -mdiskgrp pool0 -size 257 -unit tb", 6034),
        ("mkvdisk -mdiskgrp pool0 -size 1 -unit gb", 5860),
        ("expandvdisksize -size 1 -unit gb db", 5860),
        ("mkmdiskgrp -ext 24", 5767),
        ("mkmdiskgrp -ext 16384", 5767),
        ("mkmdiskgrp -ext 16 -mdisk mdisk0", 5753),
        ("mkhost -iscsiname IQN.2026-12.TEST:HOST", 6578),
        ("mkhost -iscsiname myhost", 6578),
        ("mkhost -iscsiname iqn.2026-12.test:a:iqn.2026-12.test:b", 6578),
        ("mkhost -srpid 1234", 6578),
        ("mkhost -name h", 5707),
        ("chhost host0", 5707),
        ("chhost -targetchapsecret s host0", 5707),
        ("chhost -chapsecret s -targetchapsecret s host0", 5767),
        ("chmdisk -name renamed -queuedepth 0 mdisk0", 5767),
        ("mkvdiskhostmap -host host0 db", 5878),
        ("mkvdiskhostmap -host host0 -scsi -1 nothing", 5753),
        ("chmdisk -acceptcopy mdisk0", 5753),
        ("chvdisk -weight 0 db", 5767),
        ("chvdisk -weight 65537 db", 5767),
    ],
)
def test_a_refusal_has_its_code_and_changes_nothing(lab, command, code):
    changes = lab.state_dir / "config.db-count"
    before = changes.read_text()
    assert lab.refusal(command).startswith(f"CMMVC{code}E ")
    assert changes.read_text() == before
    assert f"| CMMVC{code}E |" in (ROOT / "docs/commands.md").read_text()


def test_creation_messages_ids_and_default_names(node):
    assert node.svcctl("mkmdiskgrp -ext 16 -mdisk mdisk0:1") == "MDisk Group, id [0], successfully created\n"
    for number in range(3):
        assert (
            node.svcctl("mkvdisk -mdiskgrp mdiskgrp0 -size 1") == f"Virtual Disk, id [{number}], successfully created\n"
        )
    old_uid = node.vdisk("vdisk1")["vdisk_UID"]
    assert node.svcctl("rmvdisk vdisk1") == ""
    assert node.json("mkvdisk -mdiskgrp 0 -size 1")["id"] == "1"
    assert node.vdisk("vdisk1")["vdisk_UID"] != old_uid
    assert node.json("mkhost -iscsiname iqn.a:b") == {"id": "0", "message": "Host, id [0], successfully created"}
    assert node.svcctl("mkvdiskhostmap -host 0 -scsi 7 2") == "Virtual Disk to Host map, id [7], successfully created\n"
    assert json.loads(node.svcctl("chvdisk -json -name other 2")) == ""


def test_silent_and_garbled_clients_cost_only_themselves(lab):
    clients = [socket.socket(socket.AF_UNIX) for _ in range(20)]
    for client in clients:
        client.connect(str(lab.socket))
    clients[0].sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert b"protocols differ" in clients[0].recv(1000, socket.MSG_WAITALL)
    cut_short = b"rmvdisk\0-force\0db\0"
    clients[1].sendall(bytes([1, 0, 0, 0, 0, 0, 0, 0, len(cut_short) + 1, 0, 0, 0]) + cut_short)
    clients[1].shutdown(socket.SHUT_WR)
    assert clients[1].recv(1000) == b""
    assert len(lab.json("lsvdisk")) == 2
    for client in clients:
        client.close()


def test_commands_in_parallel_all_succeed(node):
    node.provision("kept")
    free = node.json("lsmdiskgrp -bytes pool0")["free_capacity"]

    def live_and_die(number):
        for command in ["mkvdisk -mdiskgrp pool0 -size 8 -name", "mkvdiskhostmap -host host0", "rmvdisk -force"]:
            node.svcctl(command, f"v{number}")
        node.svcctl("detectmdisk")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(live_and_die, range(24)))
    assert [row["vdisk_name"] for row in node.json("lshostvdiskmap")] == ["kept"]
    assert node.json("lsmdiskgrp -bytes pool0")["free_capacity"] == free


def test_the_trace_ring_shows_a_login(lab):
    lab.login().logout()
    steps = lab.json("lstrace")
    assert steps
    assert all(f"{step['from']} --> {step['to']}" in (ROOT / "docs/state-machines.md").read_text() for step in steps)
