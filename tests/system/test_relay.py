"""The relay does what the back-end tests and benchmarks rely on: libiscsi through it to tgt, with no node."""

import os
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import relay as faults
from harness.arrays import Array
from harness.iscsi import ScsiError, SessionError
from harness.relay import READS, WRITES, Alua, Relay
from harness.system import KIB, MIB, output_of, run, wait_until


@pytest.fixture
def array():
    with Array() as made:
        made.add_lun(64)
        yield made


@pytest.fixture
def relay():
    with Relay() as made:
        yield made


@pytest.fixture
def cable(array, relay):
    return relay.cable(array)


def vpd_page(session, page, size=1024):
    return session.execute(struct.pack(">BBBHx", 0x12, 1, page, size), data_in=size)


def refusal(action):
    with pytest.raises(ScsiError) as caught:
        action()
    return faults.Answer(caught.value.status, caught.value.sense)


def seconds_for(*actions):
    started = time.monotonic()
    with ThreadPoolExecutor(len(actions)) as pool:
        for result in [pool.submit(action) for action in actions]:
            result.result()
    return time.monotonic() - started


@pytest.mark.parametrize("sector_bytes", [512, 4096])
def test_data_passes_unchanged_and_is_counted(array, cable, sector_bytes):
    lun, data = array.add_lun(8, sector_bytes), os.urandom(MIB)
    with cable.login(lun) as host:
        assert host.block_count() == 8 * MIB // sector_bytes
        host.write(2, data)
        assert host.read(2, MIB // sector_bytes) == data
    assert array.files[lun].read_bytes()[2 * sector_bytes :][:MIB] == data
    assert (cable.commands(WRITES, lun), cable.commands(READS, lun), cable.bytes_moved(lun=lun)) == (1, 1, 2 * MIB)


def test_connections_share_the_rate_and_each_way_is_delayed(cable):
    with cable.login() as first, cable.login() as second:
        cable.set_rate(4)
        assert seconds_for(lambda: first.read(0, 1024), lambda: second.read(0, 1024)) >= MIB / 4e6
        cable.set_rate(0)
        cable.set_delay(100)
        assert seconds_for(first.test_unit_ready) >= 0.2


def test_a_cut_cable_fails_at_once_and_a_stalled_one_is_silent(cable):
    with cable.login() as host:
        cable.cut()
        with pytest.raises(SessionError):
            host.read(0, 1)
    with pytest.raises(SessionError):
        cable.login()
    cable.mend()
    with cable.login() as patient, cable.login() as hasty:
        cable.stall()
        hasty.seconds = 0.3
        with pytest.raises(TimeoutError):
            hasty.read(0, 1)
        cable.mend()
        assert patient.read(0, 1) == bytes(512)


def test_a_held_write_lands_on_newer_data_if_nobody_fences_it(array, cable):
    with cable.login() as host:
        host.test_unit_ready()
        cable.hold_next_write()
        host.seconds = 0.3
        with pytest.raises(TimeoutError):
            host.write(0, b"o" * 512)
        wait_until(lambda: cable.counts()["held_writes"], "the write to reach the cable")
    with array.login() as direct:
        direct.write(0, b"n" * 512)
        cable.mend()
        wait_until(lambda: cable.counts()["late_writes_landed"], "the late write")
        assert direct.read(0, 1) == b"o" * 512


def test_a_cable_can_lead_to_another_lun_or_to_a_server_with_the_same_wwid(array, cable):
    array.add_lun(8)
    with cable.login() as host:
        identity = vpd_page(host, 0x83)
        cable.swap_lun(1, 2)
        assert vpd_page(host, 0x83) != identity
        assert host.block_count() == 8 * MIB // 512
        cable.swap_lun(1, 1)
    for serial in 1, 2:
        with Array(serial) as other:
            other.add_lun(16)
            cable.plug_into(other)
            with cable.login() as host:
                assert host.block_count() == 16 * MIB // 512
                assert (vpd_page(host, 0x83) == identity) == (serial == 1)


def test_chosen_commands_are_answered_and_never_reach_the_array(array, cable):
    array.negotiate(InitialR2T="No")
    with cable.login() as host:
        host.test_unit_ready()
        for answer in faults.BUSY, faults.TASK_SET_FULL:
            cable.answer(answer, 1)
            assert refusal(lambda: host.write(0, b"x" * 128 * KIB)).status == answer.status
        cable.answer(faults.MODE_ATTENTION, 1)
        assert host.read(0, 256) == bytes(128 * KIB)
        assert host.attentions[-1] == faults.MODE_ATTENTION.sense

        cable.answer(faults.MEDIUM_ERROR, opcodes=READS, lbas=range(100, 101))
        assert refusal(lambda: host.read(96, 8)) == faults.MEDIUM_ERROR
        assert host.read(92, 8) == host.read(101, 8)
        cable.stop_answering()
        host.read(96, 8)
    assert (cable.counts()["answered"], cable.commands(WRITES)) == (4, 0)


def test_alua_states_are_reported_announced_and_enforced(array, relay, cable):
    other = relay.cable(array)
    cable.set_alua(Alua.OPTIMIZED)
    other.set_alua(Alua.STANDBY)
    assert "TPGS:1" in output_of(run(["iscsi-inq", cable.url()]))
    with cable.login() as active, other.login() as standby:
        assert vpd_page(standby, 0x83).endswith(bytes([1, 0x15, 0, 4, 0, 0, 0, other.number]))
        groups = standby.execute(struct.pack(">BB4xI2x", 0xA3, 0x0A, 256), data_in=256)
        assert (len(groups), groups[4], groups[16]) == (28, Alua.OPTIMIZED, Alua.STANDBY)
        assert refusal(lambda: standby.read(0, 1)).sense == (0x2, 0x04, 0x0B)
        active.read(0, 1)
        other.set_alua(Alua.NON_OPTIMIZED)
        for host in active, standby:
            host.read(0, 1)
            assert host.attentions[-1] == (0x6, 0x2A, 0x06)


def test_limits_are_stated_and_enforced(array, relay, cable):
    relay.set_limits(array, transfer_sectors=64, unmap_sectors=128)
    with cable.login() as host:
        assert struct.unpack_from(">8xI8xI", vpd_page(host, 0xB0)) == (64, 128)
        assert len(vpd_page(host, 0xB0, size=4)) == 4
        host.read(0, 64)
        host.unmap(0, 128)
        assert refusal(lambda: host.read(0, 65)).sense == (0x5, 0x24, 0)
        assert refusal(lambda: host.unmap(0, 129)).sense == (0x5, 0x26, 0)


def test_each_actuator_serves_its_own_half_one_command_at_a_time(array, relay, cable):
    relay.model_disk(array, 1, actuators=2, seek_ms=1000, megabytes_per_second=100)
    half = 32 * MIB // 512
    with cable.login() as first, cable.login() as second:
        assert 0xB9 in vpd_page(first, 0)[4:]
        assert struct.unpack(">72xQQ16xQQ8x", vpd_page(first, 0xB9)) == (0, half, half, half)
        for host in first, second:
            host.test_unit_ready()
        assert seconds_for(lambda: first.read(100, 1), lambda: second.read(200, 1)) >= 2
        # A loaded machine can make one attempt slow, but nothing can make two seeks in a row this quick.
        wait_until(
            lambda: 1 <= seconds_for(lambda: first.read(300, 1), lambda: second.read(half + 300, 1)) < 2,
            "both actuators to seek at once",
        )


def test_a_tunnel_delays_and_counts_any_bytes_and_passes_on_the_end(relay):
    data = os.urandom(100 * KIB)
    with socket.create_server(("127.0.0.1", 0)) as server:
        tunnel = relay.tunnel(server.getsockname()[1])
        tunnel.set_delay(50)
        tunnel.set_rate(1)
        with socket.create_connection(tunnel.portal.split(":")) as near, server.accept()[0] as far:
            started = time.monotonic()
            near.sendall(data)
            assert far.recv(len(data), socket.MSG_WAITALL) == data
            far.sendall(b"thanks")
            far.close()
            assert near.recv(100, socket.MSG_WAITALL) == b"thanks"
            assert time.monotonic() - started >= 0.2
    assert tunnel.bytes_carried() == len(data) + 6
