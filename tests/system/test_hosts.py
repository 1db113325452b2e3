"""Hosts, host clusters, mappings and reservations, as hosts see them."""

import os
import struct

import pytest

from harness.iscsi import HOST_IQN, RESERVATION_CONFLICT, ScsiError, SessionError
from harness.system import output_of, run

OTHER_IQN = "iqn.2026-12.test:other"


def luns(session):
    data = session.execute(struct.pack(">B5xI2x", 0xA0, 4096), data_in=4096)
    count = int.from_bytes(data[:4], "big") // 8
    return [int.from_bytes(data[8 * i + 8 : 8 * i + 10], "big") & 0x3FFF for i in range(count)]


def mapped(node, host):
    return {int(row["SCSI_id"]): row["vdisk_name"] for row in node.json("lshostvdiskmap", host)}


def test_an_unknown_host_is_a_candidate_until_it_is_defined(node):
    with pytest.raises(SessionError):
        node.login()
    assert [row["name"] for row in node.json("lshostcandidate")] == [HOST_IQN]
    node.svcctl("mkhost -name h -iscsiname", f" InitiatorName={HOST_IQN.upper()}\r, {OTHER_IQN}")
    assert node.json("lshostcandidate") == []
    assert node.json("lshost h")["status"] == "offline"
    with node.login():
        assert node.json("lshost h")["status"] == "degraded"
        assert [(row["port"], row["node_name"]) for row in node.json("lshostlogin h")] == [(HOST_IQN, "node1")]
        with node.login(initiator=OTHER_IQN):
            assert node.json("lshost h")["status"] == "online"


def test_srp_ids_are_read_as_people_paste_them(node):
    node.svcctl("mkhost -name h -srpid 0x0000000000000000AABBCCDD00112233")
    assert "CMMVC6578E" in node.refusal("mkhost -srpid 0000:0000:0000:0000:aabb:ccdd:0011:2233")
    assert node.json("lshost h")["nodes"][0]["srp_id"] == "0000000000000000aabbccdd00112233"


@pytest.mark.parametrize("command", ["rmvdiskhostmap -host host0 v", "rmvdisk -force v", "rmmdiskgrp -force pool0"])
def test_a_lun_is_gone_when_the_command_returns(node, command):
    with node.login(node.provision("v")) as session:
        session.write(0, bytes(512))
        node.svcctl(command)
        with pytest.raises(ScsiError):
            session.read(0, 1)
    node.restart()
    assert mapped(node, "host0") == {}


@pytest.mark.parametrize("command", ["rmhost -force host0", f"rmhostport -force -iscsiname {HOST_IQN} host0"])
def test_a_removed_port_is_cut_off(node, command):
    with node.login(node.provision("v")) as session:
        node.svcctl(command)
        with pytest.raises((SessionError, ScsiError)):
            session.read(0, 1)
    with pytest.raises(SessionError):
        node.login()


def test_sharing_needs_force_and_luns_cannot_clash(node):
    node.provision("a")
    node.provision("b")
    node.svcctl(f"mkhost -name other -iscsiname {OTHER_IQN}")
    assert "CMMVC6071E" in node.refusal("mkvdiskhostmap -host other a")
    node.svcctl("mkvdiskhostmap -force -host other -scsi 300 a")
    assert "CMMVC5879E" in node.refusal("mkvdiskhostmap -force -host other -scsi 300 b")
    assert "CMMVC5767E" in node.refusal("mkvdiskhostmap -force -host other -scsi 16384 b")
    with node.login(initiator=OTHER_IQN) as session:
        assert 300 in luns(session)
        assert 1 not in luns(session)


def test_chap_secrets_are_kept_byte_for_byte_and_never_shown(node):
    secret, ours = " a $ecret 'é' ", "the target's own"
    node.provision()
    node.svcctl("chhost -chapsecret", secret, "-targetchapsecret", ours, "host0")
    node.restart()
    node.login(chap=(HOST_IQN, secret), target_chap=(node.target_name(), ours)).close()
    for wrong in [{}, {"chap": (HOST_IQN, secret.strip())}]:
        with pytest.raises(SessionError):
            node.login(**wrong)
    shown = node.log() + "".join(node.svcctl(command) for command in ["lshost host0", "hostsetup host0", "lseventlog"])
    assert "$ecret" not in shown
    assert ours not in shown
    assert "line break" in node.refusal("chhost host0 -chapsecret", "from-windows\r")
    node.svcctl("chhost -nochapsecret host0")
    node.login().close()


def test_a_host_cluster_keeps_luns_equal(node):
    node.provision("boot")
    node.svcctl(f"mkhost -name other -iscsiname {OTHER_IQN}")
    for name in ["shared", "own"]:
        node.svcctl("mkvdisk -mdiskgrp pool0 -size 8 -name", name)
    node.svcctl("mkhostcluster -name c -host host0")
    node.svcctl("mkvolumehostclustermap -hostcluster c shared")
    assert mapped(node, "host0") == {0: "boot", 1: "shared"}
    assert "rmvolumehostclustermap" in node.refusal("rmvdiskhostmap -host host0 shared")

    node.svcctl("mkvdiskhostmap -host other -scsi 1 own")
    assert "CMMVC5879E" in node.refusal("addhostclustermember -host other c")
    node.svcctl("rmvdiskhostmap -host other own")
    node.svcctl("addhostclustermember -host other c")
    with node.login(1, initiator=OTHER_IQN) as session:
        session.write(0, b"s" * 512)
    node.restart()
    with node.login(1) as first, node.login(1, initiator=OTHER_IQN) as second:
        assert "-keepmappings or -removemappings" in node.refusal("rmhostclustermember -host other c")
        node.svcctl("rmhostclustermember -host other -removemappings c")
        with pytest.raises(ScsiError):
            second.read(0, 1)
        node.svcctl("rmhostcluster -keepmappings c")
        assert first.read(0, 1) == b"s" * 512
    assert [row["mapping_type"] for row in node.json("lsvdiskhostmap shared")] == ["private"]


def test_a_dead_hosts_reservation_outlasts_a_crash_and_can_be_cleared(node):
    def reserve_out(session, action, key, new_key):
        exclusive_access, persist = 3, 1
        cdb = struct.pack(">BBB2xIx", 0x5F, action, exclusive_access, 24)
        session.execute(cdb, struct.pack(">QQ4xB3x", key, new_key, persist))

    node.provision("v")
    node.svcctl(f"mkhost -name other -iscsiname {OTHER_IQN}")
    node.svcctl("mkvdiskhostmap -force -host other v")
    with node.login() as session:
        reserve_out(session, 0, 0, 0xABC)
        reserve_out(session, 1, 0xABC, 0)
    node.kill()
    node.start()
    (row,) = node.json("lsvdiskreservation v")
    assert (row["host_name"], row["key"], row["holder"], row["type"]) == ("host0", "0xabc", "yes", "exclusive_access")
    with node.login(initiator=OTHER_IQN) as session:
        with pytest.raises(ScsiError) as refused:
            session.read(0, 1)
        assert refused.value.status == RESERVATION_CONFLICT
        node.svcctl("rmvdiskreservation v")
        session.read(0, 1)
    node.kill()
    node.start()
    assert node.json("lsvdiskreservation") == []


def test_hostsetup_passes_each_value_to_iscsiadm_as_one_word(node, tmp_path):
    node.provision()
    node.svcctl("chhost -name 'my host' -chapsecret stored host0")
    (tmp_path / "initiatorname").write_text(f"# A comment\nInitiatorName={HOST_IQN}\n")
    script = tmp_path / "setup.sh"
    text = node.svcctl("hostsetup 'my host'")
    script.write_text(text.replace("/etc/iscsi/initiatorname.iscsi", str(tmp_path / "initiatorname")))
    output_of(run(["shellcheck", script]))
    (tmp_path / "iscsiadm").write_text("#!/bin/sh\nprintf '<%s>' \"$@\"; echo\n")
    (tmp_path / "iscsiadm").chmod(0o755)
    environment = ["env", f"PATH={tmp_path}:{os.environ['PATH']}"]
    assert "CHAP_SECRET" in run([*environment, "sh", script]).stderr
    calls = output_of(run([*environment, "CHAP_SECRET=a b;$(c)", "sh", script]))
    assert "<node.session.auth.password><-v><a b;$(c)>" in calls
    assert f"<-T><{node.target_name()}><-I><default><-p><{node.portal()}><--login>" in calls
