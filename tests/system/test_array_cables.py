"""Hosts see no error, and lose no data, while the cables to an iSCSI array fail."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import iscsi
from harness.array_fixtures import (
    VDISK_SECTORS,
    is_blank,
    verified_load,
    verify_on_array,
    wait_for_writes,
)
from harness.iscsi import ScsiError
from harness.oracle import Oracle
from harness.relay import LUNS_CHANGED_ATTENTION, UNKNOWN_COMMAND, WRITES, Alua
from harness.system import wait_until

MODE_SENSE = 0x5A
SYNCHRONIZE_CACHE, RESERVE_IN, RESERVE_OUT, READ_CAPACITY = 0x35, 0x5E, 0x5F, 0x9E


def start(rig, options="-cache none"):
    """One LUN with one vdisk. Round-robin, so that every cable is sure to have commands in it when it fails."""
    lun = rig.add_lun()
    rig.node.start()
    host_lun = rig.vdisk_on(lun, options)
    rig.node.svcctl("chmdisk -balancer round-robin", rig.mdisk(lun)["name"])
    rig.wait_for_paths(lun)
    return lun, host_lun


def events(rig):
    return rig.node.json("lseventlog")


@pytest.mark.parametrize("cache", ["none", "readwrite"])
def test_cables_are_cut_stalled_swapped_and_mended_under_load(make_rig, cache):
    rig = make_rig(io_timeout="1s")
    lun, host_lun = start(rig, f"-cache {cache}")
    stranger = rig.array.add_lun()
    left, right = rig.cables

    def lose(cable, fault):
        fault()
        rig.wait_for_paths(lun, [cable], active=False)
        load.wait_for(100)

    def regain(cable):
        cable.mend()
        rig.wait_for_paths(lun)
        wait_for_writes(cable)

    with verified_load(rig, host_lun) as load:
        for cable, fault in (left, left.cut), (right, right.stall), (left, left.stall), (right, right.cut):
            lose(cable, fault)
            regain(cable)

        lose(left, left.cut)
        left.swap_lun(lun, stranger)
        left.mend()
        wait_until(lambda: left.commands([0x12], stranger), "the node to ask the other LUN who it is")
        load.wait_for(200)
        assert rig.path_state(lun, left) != "active"
        left.cut()
        left.swap_lun(lun, lun)
        regain(left)
    assert is_blank(rig.array.files[stranger])


def test_a_lun_that_changes_under_a_live_session_is_not_written(make_rig):
    """The only sign of it is a unit attention."""
    rig = make_rig()
    stranger, oracle = rig.array.add_lun(), Oracle(VDISK_SECTORS)  # tgt has an attention for it from the login.
    lun, host_lun = start(rig)
    with rig.node.login(host_lun) as host:
        oracle.write(host, 0, 512)
        rig.cables[0].swap_lun(lun, stranger)
        for lba in range(0, 512, 8):
            oracle.write(host, lba, 8)
    assert is_blank(rig.array.files[stranger])
    verify_on_array(rig, host_lun, oracle)


def test_an_attention_that_comes_after_the_identity_was_read_has_it_read_again(make_rig):
    rig = make_rig()
    lun, _ = start(rig)
    cable = rig.cables[0]
    cable.cut()
    rig.wait_for_paths(lun, [cable], active=False)
    cable.answer(LUNS_CHANGED_ATTENTION, 1, opcodes=[RESERVE_OUT])
    asked = cable.commands([READ_CAPACITY])
    cable.mend()
    rig.wait_for_paths(lun)
    assert cable.commands([READ_CAPACITY]) >= asked + 2


def flushes(rig):
    return sum(cable.commands([SYNCHRONIZE_CACHE]) for cable in rig.cables)


def write_20_sectors(rig, host_lun):
    with rig.node.login(host_lun) as host:
        for lba in range(20):
            host.write(lba, bytes(512))


def test_a_restart_flushes_the_array_and_then_uses_fua(make_rig):
    rig = make_rig()
    lun, host_lun = start(rig)
    before = flushes(rig)
    rig.node.kill()
    rig.node.start()
    rig.wait_for_paths(lun)
    write_20_sectors(rig, host_lun)
    assert 1 <= flushes(rig) - before <= 4  # It is sent again for each attention that it meets.
    for cable in rig.cables:
        assert cable.counts()["fua_writes"] == cable.commands(WRITES) > 0


def test_an_array_that_promises_no_fua_is_flushed_after_each_write(make_rig):
    rig = make_rig()
    for cable in rig.cables:
        cable.answer(UNKNOWN_COMMAND, opcodes=[MODE_SENSE])
    _, host_lun = start(rig)
    before = flushes(rig)
    write_20_sectors(rig, host_lun)
    assert flushes(rig) - before >= 20


@pytest.mark.parametrize("ending", ["timeout", "kill -9"])
def test_a_write_that_was_given_up_cannot_land_on_newer_data(make_rig, ending):
    rig = make_rig(io_timeout="1s" if ending == "timeout" else "100s")
    lun, host_lun = start(rig)
    slow, oracle = rig.cables[0], Oracle(VDISK_SECTORS)

    def write_until_one_is_held():
        while not slow.counts()["held_writes"]:
            oracle.write(host, 0, 8)

    with rig.node.login(host_lun) as host, ThreadPoolExecutor() as pool:
        oracle.write(host, 0, 8)
        slow.hold_next_write()
        writer = pool.submit(write_until_one_is_held)
        if ending == "timeout":
            writer.result()
        else:
            wait_until(lambda: slow.counts()["held_writes"], "a write in the cable")
            rig.node.kill()
            assert isinstance(writer.exception(), iscsi.SessionError)
            oracle.node_crashed()
            rig.node.config["backend"]["io_timeout"] = "1s"
            rig.node.start()
            rig.wait_for_paths(lun, rig.cables[1:])

    with rig.node.login(host_lun) as host:
        oracle.write(host, 0, 8)
        arrived = slow.commands(WRITES)
        slow.mend()
        wait_until(lambda: slow.commands(WRITES) > arrived, "the old write to reach the array")
        rig.wait_for_paths(lun)
        assert (slow.counts()["late_writes_refused"], slow.counts()["late_writes_landed"]) == (1, 0)
        oracle.read(host, 0, 8)


def test_old_keys_do_not_pile_up_and_outsiders_cannot_write(make_rig):
    rig = make_rig()
    lun, host_lun = start(rig)
    with verified_load(rig, host_lun):
        first = rig.array.registered_keys()
        for cable in rig.cables:
            cable.cut()
            rig.wait_for_paths(lun, [cable], active=False)
            cable.mend()
            rig.wait_for_paths(lun)
    rig.wait_for_paths(lun)
    wait_until(lambda: len(rig.array.registered_keys()) == 2, "one key for each path")
    assert len(first) == 2
    assert not first & rig.array.registered_keys()
    assert rig.mdisk(lun)["fencing"] == "reservation"
    with rig.array.login(lun) as outsider, pytest.raises(ScsiError) as refused:
        outsider.write(0, bytes(512))
    assert refused.value.status == iscsi.RESERVATION_CONFLICT


def test_an_array_without_reservations_works_and_is_shown_as_unfenced(make_rig):
    rig = make_rig()
    for cable in rig.cables:
        cable.answer(UNKNOWN_COMMAND, opcodes=[RESERVE_IN, RESERVE_OUT])
    lun, host_lun = start(rig)
    assert rig.mdisk(lun)["fencing"] == "none"
    with verified_load(rig, host_lun):
        rig.cables[0].cut()


def test_io_queues_while_no_path_is_left(make_rig):
    rig = make_rig()
    lun, host_lun = start(rig)
    with verified_load(rig, host_lun):
        for cable in rig.cables:
            cable.cut()
        rig.wait_for_paths(lun, active=False)
        assert rig.node.vdisk()["status"] != "offline"
        rig.cables[1].mend()


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_lost_mdisk_keeps_its_dirty_data_and_no_other_pool_notices(make_rig, fault):
    rig = make_rig(cables=3, io_timeout="2s", no_path_timeout="1s")
    doomed, spare = rig.cables[:2], rig.cables[2:]
    lost, other = rig.add_lun(cables=doomed), rig.add_lun(cables=spare)
    rig.node.start()
    lost_vdisk, other_vdisk = rig.vdisk_on(lost), rig.vdisk_on(other)
    name, oracle = rig.mdisk(lost)["name"], Oracle(VDISK_SECTORS)

    with verified_load(rig, other_vdisk) as load, rig.node.login(lost_vdisk) as host:
        oracle.write(host, 0, 2048, fua=True)
        for cable in doomed:
            getattr(cable, fault)()
        oracle.write(host, 100, 1024)
        with pytest.raises(ScsiError):
            oracle.flush(host)
        wait_until(lambda: rig.node.json("lsmdisk", name)["status"] == "offline", "the mdisk to go offline")
        vdisk = rig.node.vdisk(rig.vdisks[lost_vdisk])
        assert (vdisk["status"], vdisk["fast_write_state"]) == ("offline", "not_empty")
        assert any(event["object_name"] == name and "offline" in event["description"] for event in events(rig))
        load.wait_for(500)

        for cable in doomed:
            cable.mend()
        wait_until(
            lambda: rig.node.vdisk(rig.vdisks[lost_vdisk])["fast_write_state"] == "empty", "the dirty data to drain"
        )
        assert rig.node.vdisk(rig.vdisks[lost_vdisk])["status"] != "offline"
        oracle.read(host, 0, 2048)
    verify_on_array(rig, lost_vdisk, oracle)


def test_a_node_starts_without_its_array_and_takes_it_when_it_comes(make_rig):
    rig = make_rig()
    lun, host_lun = start(rig)
    oracle = Oracle(VDISK_SECTORS)
    with rig.node.login(host_lun) as host:
        oracle.write(host, 0, 1024)
    rig.node.stop()
    for cable in rig.cables:
        cable.cut()
    rig.node.start()
    assert rig.node.vdisk()["status"] == "offline"
    rig.mend_all()
    rig.wait_for_paths(lun)
    wait_until(lambda: rig.node.vdisk()["status"] == "online", "the vdisk")
    with rig.node.login(host_lun) as host:
        oracle.verify(host)


def test_a_flapping_path_is_held_out(make_rig):
    rig = make_rig()
    lun, host_lun = start(rig)
    loose = rig.cables[0]
    states = set()

    def is_held_or_back():
        states.add(state := rig.path_state(lun, loose))
        return state in ("held", "active")

    with verified_load(rig, host_lun):
        for _ in range(10):
            loose.cut()
            rig.wait_for_paths(lun, [loose], active=False)
            loose.mend()
            wait_until(is_held_or_back, "the path")
            if "held" in states:
                break
        assert "held" in states
        rig.wait_for_paths(lun)


@pytest.mark.parametrize("attention", [True, False], ids=["announced", "unannounced"])
def test_alua_failover_and_failback(make_rig, attention):
    rig = make_rig()
    owner, partner = rig.cables
    owner.set_alua(Alua.OPTIMIZED)
    partner.set_alua(Alua.NON_OPTIMIZED)
    lun, host_lun = start(rig)

    def only_carrier_is(busy, idle, groups=None):
        if groups:
            wait_until(lambda: [rig.path_views(lun)[each]["group"] for each in rig.cables] == groups, str(groups))
        wait_for_writes(busy)
        load.wait_for(20)  # What was sent before the change.
        before = idle.commands(WRITES)
        load.wait_for(100)
        assert idle.commands(WRITES) == before

    with verified_load(rig, host_lun) as load:
        only_carrier_is(owner, partner, ["optimized", "non-optimized"])
        owner.cut()
        only_carrier_is(partner, owner)
        owner.mend()
        only_carrier_is(owner, partner)

        owner.set_alua(Alua.TRANSITIONING, attention)
        wait_until(lambda: owner.counts()["answered"] > 2, "commands to meet the transition")
        owner.set_alua(Alua.STANDBY, attention)
        partner.set_alua(Alua.OPTIMIZED, attention)
        only_carrier_is(partner, owner, ["standby", "optimized"])

        owner.set_alua(Alua.OPTIMIZED, attention)
        partner.set_alua(Alua.NON_OPTIMIZED, attention)
        only_carrier_is(owner, partner, ["optimized", "non-optimized"])


def test_a_standby_port_is_made_active_only_when_no_other_is_left(make_rig):
    rig = make_rig()
    owner, standby = rig.cables
    rig.relay.allow_explicit_alua(rig.array)
    owner.set_alua(Alua.OPTIMIZED)
    standby.set_alua(Alua.STANDBY)
    lun = rig.add_lun()
    rig.node.start()
    with verified_load(rig, rig.vdisk_on(lun, "-cache none")) as load:
        load.wait_for(200)
        assert (rig.path_views(lun)[standby]["group"], standby.commands(WRITES)) == ("standby", 0)
        owner.cut()
        wait_for_writes(standby)
        assert rig.path_views(lun)[standby]["group"] == "optimized"


def test_lsmdiskpath_and_the_event_log_tell_what_happened(make_rig):
    rig = make_rig()
    near, far = rig.cables
    far.set_delay(4)
    lun, host_lun = start(rig)
    name = rig.mdisk(lun)["name"]

    def new_events_about(cable):
        return [event for event in events(rig) if event not in earlier and cable.url(lun) in event["description"]]

    with verified_load(rig, host_lun):
        paths = rig.path_views(lun)
        assert [view["errors"] for view in paths.values()] == ["0", "0"]
        assert all(cable.portal in view["link"] and int(view["commands"]) > 0 for cable, view in paths.items())
        assert 99 <= sum(int(view["share"]) for view in paths.values()) <= 101
        wait_until(lambda: int(rig.path_views(lun)[far]["latency_us"]) >= 6000, "the delay to show")
        assert (rig.mdisk(lun)["status"], rig.mdisk(lun)["path_count"]) == ("online", "2")

        earlier = events(rig)
        far.cut()
        assert wait_until(lambda: new_events_about(far), "an event for the failure")[0]["object_name"] == name
        wait_until(lambda: rig.path_views(lun)[near]["share"] == "100", "the load to move")
        broken = rig.path_views(lun)[far]
        assert (broken["state"], rig.mdisk(lun)["status"]) == ("failed", "degraded")
        assert int(broken["errors"]) > 0
        assert broken["last_error"]

        earlier = events(rig)
        far.set_delay(0)
        far.mend()
        rig.wait_for_paths(lun)
        wait_until(lambda: new_events_about(far), "an event for the return")
        assert rig.mdisk(lun)["status"] == "online"
        assert not new_events_about(near)
