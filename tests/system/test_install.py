"""What `cmake --install` puts under a prefix. tests/guest/test_package.py installs the package, under systemd."""

import gzip
import re
import shlex
import socket

import pytest

from harness import node as node_module
from harness.system import BIN, ROOT, output_of, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("install") / "opt é"
    install(prefix)
    return prefix


def install(prefix):
    output_of(run(["cmake", "--install", BIN.parent, "--prefix", prefix]))


def test_it_serves_a_vdisk_with_the_checkout_gone_and_says_when_it_is_ready(prefix, make_node, monkeypatch, tmp_path):
    hide = f'mount -t tmpfs gone {shlex.quote(str(ROOT))} && cd / && exec "$@"'
    notify = f"NOTIFY_SOCKET={tmp_path}/notify"
    monkeypatch.setattr(node_module, "BIN", prefix / "bin")
    node = make_node(
        start=False, wrapper=["env", notify, "unshare", "--map-root-user", "--mount", "sh", "-c", hide, "-"]
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(f"{tmp_path}/notify")
        supervisor.settimeout(120)
        node.spawn()
        assert b"READY=1" in supervisor.recv(1000).split()
    with node.login(node.provision()) as session:
        session.write(0, b"i" * 4096)
        assert session.read(0, 8) == b"i" * 4096
    assert output_of(run(["ls", f"/proc/{node.pid}/root{ROOT}"])) == ""


def test_a_second_install_keeps_the_configuration_whose_examples_are_valid(prefix):
    config = prefix / "etc/svcnode/svcnode.toml"
    check = [prefix / "bin/svcnode", "--config", config, "--check"]
    assert "iscsi" not in output_of(run(check))
    config.write_text(re.sub(r"^( *)#(?=\S)", r"\1", config.read_text(), flags=re.MULTILINE))
    install(prefix)
    assert {"iscsi 192.0.2.1:3260", "etcd http://192.0.2.3:2379"} <= set(output_of(run(check)).splitlines())


def test_systemd_finds_the_unit_sound_and_confined(prefix):
    unit = prefix / "lib/systemd/system/svcnode.service"
    assert f'ExecStart="{prefix}/bin/svcnode" --config "{prefix}/etc/svcnode/svcnode.toml"' in unit.read_text()

    def exposure():
        done = run(["systemd-analyze", "verify", "--man=no", unit])
        assert (done.returncode, [line for line in done.stderr.splitlines() if "svcnode" in line]) == (0, [])
        report = output_of(run(["systemd-analyze", "security", "--offline=true", unit]))
        return float(re.search(r"Overall exposure level for svcnode.service: ([\d.]+)", report)[1])

    with_disks = exposure()
    drop_ins = unit.with_suffix(".service.d")
    drop_ins.mkdir()
    (drop_ins / "no-local-disks.conf").symlink_to(prefix / "share/svcnode/no-local-disks.conf")
    assert exposure() < with_disks <= 3.0


@pytest.mark.parametrize(("page", "program"), [("man1/svcctl.1", "svcctl"), ("man8/svcnode.8", "svcnode")])
def test_a_man_page_is_well_formed_and_has_all_that_the_help_has(prefix, tmp_path, page, program):
    source = tmp_path / "page"
    source.write_bytes(gzip.decompress((prefix / f"share/man/{page}.gz").read_bytes()))
    done = run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", source])
    assert (done.returncode, done.stderr) == (0, "")
    entries = re.findall(r"^  (\S+)", output_of(run([prefix / "bin" / program, "--help"])), re.MULTILINE)
    assert len(entries) > 3
    assert [entry for entry in entries if entry not in done.stdout.split()] == []


def test_bash_completes_commands_options_choices_and_names(prefix, node):
    node.provision("db log")
    node.svcctl("mkthrottle -name calm -type host -host host0 -iops 5")
    script = prefix / "share/bash-completion/completions/svcctl"

    def complete(line):
        words = [str(prefix / "bin/svcctl"), "--socket", str(node.socket), *line.split(" ")]
        call = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _svcctl "$1"; printf "%s\\n" "${COMPREPLY[@]}"'
        return sorted(filter(None, output_of(run(["bash", "-c", call, script, *words])).splitlines()))

    assert complete("mkvdisk") == ["mkvdisk", "mkvdiskhostmap"]
    assert complete("help expand") == ["expandvdisksize"]
    assert complete("svctask mkvdisk -mdi") == ["-mdisk", "-mdiskgrp"]
    assert complete("mkvdisk -cache ") == ["none", "readwrite"]
    assert complete("mkvdisk -mdiskgrp ") == ["pool0"]
    assert complete("chvdisk -name ") == []
    assert complete("mkvdiskhostmap -host host0 -force d") == ["db\\ log"]
    assert complete("rmthrottle ") == ["calm"]
    assert complete("nonsense -") == []
    for listing in set(re.findall(r"@(ls\w+)", script.read_text())):
        node.svcctl(listing)
    output_of(run(["shellcheck", script]))
