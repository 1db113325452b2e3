"""A vdisk is one SCSI disk through both nodes of a pair, and stays so when either dies."""

import re
import struct
from concurrent.futures import ThreadPoolExecutor

from harness.iscsi import HOST_IQN, RESERVATION_CONFLICT, ScsiError
from harness.pair_fixtures import NO_FAILOVER, PairVolume
from harness.system import run, wait_until

OPTIMIZED, NON_OPTIMIZED = 0x0, 0x1
CONTROL_PAGE, SWP = 0x0A, 0x08
REGISTER, RESERVE, PREEMPT_AND_ABORT, WRITE_EXCLUSIVE = 0, 1, 5, 1
MODES_CHANGED, PREEMPTED, RESIZED, LUN_RESET = (6, 0x2A, 0x01), (6, 0x2A, 0x05), (6, 0x2A, 0x09), (6, 0x29, 0x03)
ACCESS_STATE_CHANGED, LUNS_CHANGED = (6, 0x2A, 0x06), (6, 0x3F, 0x0E)
WRITE_PROTECTED, MISCOMPARE = (7, 0x27, 0x02), (0xE, 0x1D, 0x00)
BLOCK = b"x" * 512


def inquire(session, page=None):
    return session.execute(struct.pack(">BBBHx", 0x12, page is not None, page or 0, 1024), data_in=1024)


def designators(session):
    """VPD page 83h, by association and type."""
    rest, found = inquire(session, 0x83)[4:], {}
    while rest:
        found[rest[1] >> 4 & 3, rest[1] & 0xF], rest = rest[4 : 4 + rest[3]], rest[4 + rest[3] :]
    return found


def identity(session):
    of_the_disk = {kind: value for kind, value in designators(session).items() if kind[0] == 0}
    return inquire(session)[8:36], inquire(session, 0x80), inquire(session, 0xB0), of_the_disk, session.block_count()


def port_group(session):
    return int.from_bytes(designators(session)[1, 5][2:], "big")


def access_states(session):
    rest, states = session.execute(struct.pack(">BB4xI2x", 0xA3, 0x0A, 1024), data_in=1024)[4:], {}
    while rest:
        states[int.from_bytes(rest[2:4], "big")], rest = rest[0] & 0xF, rest[8 + 4 * rest[7] :]
    return states


def reserve_out(session, action, key, new_key=0, kind=0):
    session.execute(struct.pack(">BBB2xIx", 0x5F, action, kind, 24), struct.pack(">QQ8x", key, new_key))


def reservation(session):
    """The keys, and the holder's."""
    keys, held = (session.execute(struct.pack(">BB5xHx", 0x5E, action, 1024), data_in=1024) for action in (0, 1))
    return {key for (key,) in struct.iter_unpack(">Q", keys[8:])}, int.from_bytes(held[8:16], "big")


def may_write(session):
    try:
        session.write(0, BLOCK)
    except ScsiError as error:
        if error.status != RESERVATION_CONFLICT and error.sense != WRITE_PROTECTED:
            raise
        return False
    return True


def control_page(session):
    return bytearray(session.execute(bytes([0x1A, 0x08, CONTROL_PAGE, 0, 255, 0]), data_in=255)[4:])


def write_protect(session, on, save):
    page = control_page(session)
    page[4] = page[4] & ~SWP | SWP * on
    session.execute(bytes([0x15, 0x10 | save, 0, 0, 4 + len(page), 0]), bytes(4) + page)


def attentions(session):
    session.test_unit_ready()
    seen, session.attentions = session.attentions, []
    return seen


def test_identity_is_shared_and_alua_follows_the_owner(make_cluster):
    cluster = make_cluster()
    first, second = cluster.nodes
    volume = PairVolume(cluster, first)
    with volume.login(first) as owner, volume.login(second) as partner:
        original = identity(owner)
        assert identity(partner) == original
        assert inquire(partner)[5] & 0x10, "implicit ALUA"
        one, two = port_group(owner), port_group(partner)
        assert one != two
        assert designators(owner)[1, 4] != designators(partner)[1, 4], "relative ports"
        assert access_states(owner) == access_states(partner) == {one: OPTIMIZED, two: NON_OPTIMIZED}

        attentions(partner)
        cluster.kill(first)
        cluster.wait_for_owner(volume.name, second)
        assert ACCESS_STATE_CHANGED in attentions(partner)
        assert access_states(partner) == {one: NON_OPTIMIZED, two: OPTIMIZED}
        assert identity(partner) == original

        cluster.start(first)
        assert ACCESS_STATE_CHANGED in attentions(partner)
        with volume.login(first) as owner_again:
            assert (identity(owner_again), port_group(owner_again)) == (original, one)
            assert access_states(owner_again) == access_states(partner) == {one: OPTIMIZED, two: NON_OPTIMIZED}


def test_reservations_hold_through_both_nodes_and_outlast_each(make_cluster):
    cluster = make_cluster()
    first, second = cluster.nodes
    volume = PairVolume(cluster, first)

    def as_port(isid, node):
        return volume.login(node, isid=isid)

    with as_port(1, first) as one, as_port(2, second) as two:
        reserve_out(one, REGISTER, 0, 0x11)
        reserve_out(two, REGISTER, 0, 0x22)
        reserve_out(one, RESERVE, 0x11, kind=WRITE_EXCLUSIVE)
        assert reservation(one) == reservation(two) == ({0x11, 0x22}, 0x11)
        assert (may_write(one), may_write(two)) == (True, False)

        cluster.kill(first)
        cluster.wait_for_owner(volume.name, second)
        assert reservation(two) == ({0x11, 0x22}, 0x11)
        assert not may_write(two)
        reserve_out(two, PREEMPT_AND_ABORT, 0x22, 0x11, WRITE_EXCLUSIVE)  # The dead node's disk has the old state.

    cluster.start(first)
    with as_port(1, first) as one, as_port(2, second) as two:
        assert reservation(one) == reservation(two) == ({0x22}, 0x22)
        assert (may_write(one), may_write(two)) == (False, True)
        reserve_out(one, REGISTER, 0, 0x33)
        attentions(two)
        reserve_out(one, PREEMPT_AND_ABORT, 0x33, 0x22, WRITE_EXCLUSIVE)
        assert PREEMPTED in attentions(two)

    cluster.kill(first, second, lose_memory=False)
    cluster.start(second)
    with as_port(2, second) as two:
        assert reservation(two) == ({0x33}, 0x33)
        assert not may_write(two)


def test_modes_and_attentions_reach_both_nodes_and_outlast_the_owner(make_cluster):
    cluster = make_cluster()
    first, second = cluster.nodes
    volume = PairVolume(cluster, first)
    with volume.login(first) as owner, volume.login(second) as partner, volume.login(second) as idle:
        for sender, hearer in (owner, partner), (partner, owner):
            for session in sender, hearer:
                attentions(session)
            write_protect(sender, on=True, save=False)
            assert (attentions(sender), attentions(hearer)) == ([], [MODES_CHANGED])
            assert not may_write(hearer)
            sender.reset_lun()
            assert LUN_RESET in attentions(hearer)
            assert may_write(hearer)

        for command, attention in (f"expandvdisksize -size 1 -unit mb {volume.name}", RESIZED), ("", LUNS_CHANGED):
            for session in owner, partner:
                attentions(session)
            second.svcctl(command) if command else second.provision("another")
            assert attentions(owner) == attentions(partner) == [attention]

        attentions(idle)
        write_protect(owner, on=True, save=True)
        cluster.kill(first)
        cluster.wait_for_owner(volume.name, second)
        seen = attentions(idle)
        assert MODES_CHANGED in seen or any(each[1] == 0x29 for each in seen), "it was never told"
        assert not may_write(partner)
        write_protect(partner, on=False, save=True)
        cluster.start(first)
    with volume.login(first) as owner:
        assert may_write(owner)


def test_compare_and_write_is_atomic_across_both_nodes_while_the_vdisk_moves(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER)
    volume = PairVolume(cluster, cluster.nodes[0])
    counting = True

    def count(node):
        won = 0
        with volume.login(node) as session:
            while counting or won < 10:
                old = session.read(1, 1)
                new = (int.from_bytes(old, "big") + 1).to_bytes(512, "big")
                try:
                    session.execute(struct.pack(">BxQ3xB2x", 0x89, 1, 1), old + new)
                    won += 1
                except ScsiError as error:
                    assert error.sense == MISCOMPARE
        return won

    with volume.login(cluster.nodes[0]) as session, ThreadPoolExecutor(4) as threads:
        session.write(1, bytes(512))
        counters = [threads.submit(count, node) for node in cluster.nodes * 2]
        try:
            for node in cluster.nodes[::-1] * 2:
                before = session.read(1, 1)
                wait_until(lambda before=before: session.read(1, 1) != before, "a step")
                node.svcctl("movevdisk -node", node.name, volume.name)
                cluster.wait_for_owner(volume.name, node)
        finally:
            counting = False
        steps = sum(counter.result() for counter in counters)
        assert int.from_bytes(session.read(1, 1), "big") == steps


def test_libiscsi_passes_its_multipath_tests_with_a_path_to_each_node(make_cluster):
    cluster = make_cluster(lease=NO_FAILOVER)
    one, two = HOST_IQN, f"{HOST_IQN}-2"
    lun = cluster.nodes[0].provision(mib=16, options="-node node1", host_options=f"-iscsiname {one},{two}")
    urls = [path.url(lun) for path in cluster.paths()]
    for order in urls, urls[::-1]:
        with cluster.paths()[0].login(lun) as session:
            session.write(256, bytes(512))  # CompareAndWrite zeroes 256 blocks, and expects zeros in 257.
        done = run(["iscsi-test-cu", "--dataloss", "-v", "-i", one, "-I", two, "-t", "ALL.MultipathIO", *order])
        print(done.stdout, done.stderr)
        tests = done.stdout.split("  Test: ")[1:]
        assert len(tests) == 4
        assert [test for test in tests if "[SKIPPED]" in test or not re.search(r"(\.\.\.|^)passed", test, re.M)] == []
        assert done.returncode == 0
