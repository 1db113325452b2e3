"""The SCSI disk on the real cache and maps. Its rules are tested alone in tests/unit/scsi."""

import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.iscsi import ScsiError

LUNS_CHANGED, WRITE_PROTECTED = (0x6, 0x3F, 0x0E), (0x7, 0x27, 0x02)
COPY_TARGET_NOT_REACHABLE, MISCOMPARE = (0xA, 0x0D, 0x02), (0xE, 0x1D, 0x00)
CACHING, CONTROL, WCE, SWP = 0x08, 0x0A, 0x04, 0x08


def sense_of(command, *arguments):
    with pytest.raises(ScsiError) as refused:
        command(*arguments)
    return refused.value.sense


def mode_page(session, code):
    return bytearray(session.execute(bytes([0x1A, 0x08, code, 0, 255, 0]), data_in=255)[4:])


def save_mode_page(session, page):
    session.execute(bytes([0x15, 0x11, 0, 0, 4 + len(page), 0]), bytes(4) + bytes(page))


def test_copies_reach_only_mapped_vdisks_and_survive_a_crash(node):
    first, second, _ = (node.provision(name) for name in "abc")
    node.svcctl("rmvdiskhostmap -host host0 c")
    data = random.Random(1).randbytes(5000 * 512)

    def copy(source, from_lba, destination, to_lba):
        uids = [bytes.fromhex(node.vdisk(name)["vdisk_UID"]) for name in (source, destination)]
        targets = b"".join(struct.pack(">B3xBBxB16s8x", 0xE4, 1, 3, 16, uid) for uid in uids)
        segment = struct.pack(">BxHHH2xHQQ", 2, 24, 0, 1, len(data) // 512, from_lba, to_lba)
        parameters = struct.pack(">xBH4xI4x", 0x18, len(targets), len(segment)) + targets + segment
        session.execute(struct.pack(">B9xI2x", 0x83, len(parameters)), parameters)

    with node.login(first) as session:
        session.write(0, data)
        copy("a", 0, "b", 1)
        copy("a", 0, "a", 3)
        assert sense_of(copy, "a", 0, "c", 0) == sense_of(copy, "c", 0, "a", 0) == COPY_TARGET_NOT_REACHABLE
    node.kill()
    node.start()
    with node.login(first) as session:
        assert session.read(0, 5003) == data[: 3 * 512] + data
        session.lun = second
        assert session.read(0, 5002) == bytes(512) + data + bytes(512)


@pytest.mark.parametrize("cache", ["readwrite", "none"])
def test_a_counter_raised_by_compare_and_write_loses_no_step(node, cache):
    lun, hosts, steps = node.provision(options=f"-cache {cache}"), 3, 20

    def count(session):
        won = 0
        with session:
            while won < steps:
                old = session.read(1, 1)
                new = (int.from_bytes(old, "big") + 1).to_bytes(512, "big")
                reply = session.command(struct.pack(">BxQ3xB2x", 0x89, 1, 1), old + new)
                assert reply.status == 0 or reply.sense == MISCOMPARE
                won += reply.status == 0

    with ThreadPoolExecutor(hosts) as threads:
        list(threads.map(count, [node.login(lun) for _ in range(hosts)]))
    with node.login(lun) as session:
        assert int.from_bytes(session.read(1, 1), "big") == hosts * steps


def test_saved_modes_hold_through_a_power_cut(node):
    lun = node.provision(options="-cache none")
    with node.login(lun) as session:
        caching = mode_page(session, CACHING)
        assert caching[2] & WCE, "a host that sees no cache would not flush once there is one"
        caching[2] &= ~WCE
        save_mode_page(session, caching)
        node.svcctl("chvdisk -cache readwrite vdisk0")
        control = mode_page(session, CONTROL)
        control[4] |= SWP
        save_mode_page(session, control)
    node.kill()
    node.start()
    with node.login(lun) as session:
        assert sense_of(session.write, 0, b"x" * 512) == WRITE_PROTECTED
        control[4] &= ~SWP
        save_mode_page(session, control)
        session.write(0, b"x" * 512)
    node.kill()
    node.lose_memory()
    node.start()
    with node.login(lun) as session:
        assert session.read(0, 1) == b"x" * 512


def test_a_change_of_mapping_is_announced_on_every_path(node):
    lun = node.provision()
    with node.login(lun) as first, node.login(lun) as second:
        for change in (lambda: node.provision("new"), lambda: node.svcctl("rmvdiskhostmap -host host0 new")):
            for session in (first, second):
                session.test_unit_ready()
                session.attentions.clear()
            change()
            for session in (first, second):
                session.test_unit_ready()
                assert session.attentions == [LUNS_CHANGED]
