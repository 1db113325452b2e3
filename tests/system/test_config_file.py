"""The configuration file, and starting and stopping a node."""

import os
import re
import shutil
import signal
import socket
import sqlite3
import stat
from contextlib import closing

import pytest

from harness.node import to_toml
from harness.system import BIN, output_of, run


def check(tmp_path, text):
    file = tmp_path / "node.toml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return run([BIN / "svcnode", "--config", file, "--check"])


def failed_start(node):
    node.spawn()
    assert node.wait_for_exit() == 1
    return node.log()


def test_check_names_every_mistake_with_its_line(tmp_path):
    done = check(tmp_path, 'state_dir = "s"\n[cache]\nsise = "1g"\n[listen]\niscsi = [\n"127.0.0.1",\n"::1:3260"]\n')
    assert done.returncode == 1
    assert "node.toml:3: cache.sise is not a known key; did you mean cache.size?" in done.stderr
    assert re.search(r"node.toml:7: listen.iscsi .* needs brackets", done.stderr)


def test_check_shows_what_it_read_and_creates_nothing(tmp_path):
    plain = output_of(check(tmp_path, 'state_dir = "state"\n[cache]\nsize = "1GiB"\n'))
    from_windows = output_of(check(tmp_path, b'\xef\xbb\xbfstate_dir = "state"\r\n[cache]\r\nsize = "1 g"\r\n'))
    assert plain == from_windows
    assert str(tmp_path / "state") in plain
    assert not (tmp_path / "state").exists()


def clustered(cluster='etcd = "etcd1"', fabric='listen = "192.0.2.1"'):
    return f'state_dir = "s"\n[fabric]\n{fabric}\n[cluster]\n{cluster}\n'


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (clustered(), "etcd http://etcd1:2379\nio_group 0\nlease 2000ms\nfabric 192.0.2.1:7470 over tcp,"),
        (clustered('etcd = "HTTP://A:1/, [::1], a:1"'), "etcd http://a:1\netcd http://[::1]:2379\nio_group"),
        (
            clustered('etcd = "a"\netcd_ca = "/ca.pem"\nlease = "0.3 s"'),
            "https://a:2379\netcd_ca /ca.pem\nio_group 0\nlease 300ms",
        ),
        (
            clustered(fabric='listen = "0.0.0.0:9"\nadvertise = "192.0.2.1"\nprovider = "Verbs"'),
            "verbs, reached at 192.0.2.1:9",
        ),
    ],
)
def test_a_clusters_keys_are_read_as_they_were_meant(tmp_path, text, lines):
    assert lines in output_of(check(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (clustered(fabric=""), ":5: cluster.etcd needs an address for the partner"),
        (clustered(fabric='listen = "[::]"'), ":3: fabric.listen does not tell the partner"),
        (clustered('etcd = "http://a:2379/v3"'), "will not do"),
        (clustered('etcd = "http://root:hunter2@a"'), "cannot hold a user or a password"),
        (clustered('etcd = "http://a"\netcd_ca = "ca.pem"'), "write https://"),
        (clustered('etcd = "a"\netcd_cert = "c.pem"'), ":6: cluster.etcd_cert needs cluster.etcd_key"),
        (clustered('etcd = "a"\nio_group = 4'), "from 0 to 3"),
        (clustered('etcd = "a"\nlease = "2h"'), 'from "100ms" to "60s"'),
    ],
)
def test_a_mistake_in_a_clusters_keys_is_named(tmp_path, text, reason):
    done = check(tmp_path, text)
    assert done.returncode == 1
    assert reason in done.stderr
    assert "hunter2" not in done.stderr


def test_a_link_to_the_files_directory_leads_to_the_same_state_dir(tmp_path):
    (tmp_path / "node/etc").mkdir(parents=True)
    (tmp_path / "link").symlink_to("node/etc")
    assert f"state_dir {tmp_path}/node/state\n" in output_of(check(tmp_path / "link", 'state_dir = "../state"'))


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "--config"),
        (["--config", "/nonexistent.toml\r"], "nonexistent.toml: No such file"),
        (["-config", "/"], "Is a directory"),
        (["--config"], "--config needs a value"),
        (["--confg", "x"], "did you mean --config?"),
    ],
)
def test_a_bad_command_line_says_what_is_wrong(words, reason):
    done = run([BIN / "svcnode", *words])
    assert done.returncode == 1
    assert reason in done.stderr


def test_a_second_node_on_one_state_dir_is_refused_and_harms_nothing(node):
    lun = node.provision()
    second = run([BIN / "svcnode", "--config", node.config_file])
    assert second.returncode == 1
    assert f"process {node.pid}" in second.stderr
    (node.state_dir / "pid").unlink()
    assert "already running" in run([BIN / "svcnode", "--config", node.config_file]).stderr
    assert node.vdisk()["status"] == "online"
    with node.login(lun) as session:
        session.test_unit_ready()


def test_secrets_and_control_are_for_the_owner_only(node):
    node.stop()
    node.state_dir.chmod(0o755)
    (node.state_dir / "config.db").chmod(0o644)  # As a copy from a backup may be.
    node.start()
    files = list(node.state_dir.iterdir()) + list(node.memory_dir.iterdir())
    assert node.socket in files
    assert [file for file in files if stat.S_IMODE(file.stat().st_mode) & 0o077] == []


def test_a_state_dir_may_be_longer_than_a_socket_address(make_node):
    node = make_node(start=False)
    deep = node.directory / ("long name " * 12) / ("x" * 120)
    node.config["state_dir"] = str(deep)
    node.socket = deep / "control.sock"
    node.spawn()
    node.wait_for_log("ready")
    assert "online" in node.svcctl("lsnode")


def test_relative_paths_start_at_the_file_whatever_its_folder_is_called(make_node):
    node = make_node(start=False, mdisks=0)
    folder = node.directory / "odd [name]*"
    folder.mkdir()
    (folder / "a.img").write_bytes(b"")
    os.truncate(folder / "a.img", 1 << 26)
    node.config_file = folder / "node.toml"
    node.config.update(state_dir="../state", backend={"paths": ["*.img", "missing.img"]})
    node.start()
    assert node.json("lsmdisk mdisk0")["path"] == str(folder / "a.img")


def test_a_port_in_use_stops_the_start_and_loses_nothing(node):
    lun = node.provision()
    with node.login(lun) as session:
        session.write(0, b"a" * 4096)
    node.kill()
    address, port = node.portal().split(":")
    with socket.create_server((address, int(port))):
        assert node.portal() in failed_start(node).splitlines()[-1]
    node.start()
    with node.login(lun) as session:
        assert session.read(0, 8) == b"a" * 4096


def test_the_shard_is_pinned_to_its_core(make_node):
    node = make_node(start=False)
    core = max(os.sched_getaffinity(0))
    node.config["cores"] = [core]
    node.start()
    assert node.shard_cores() == [{core}]
    node.stop()
    node.config["cores"] = [1023]
    assert "core 1023" in failed_start(node)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_clean_stop_drains_the_cache_and_leaves_nothing_behind(node, how):
    lun = node.provision()
    with node.login(lun) as session:
        session.write(0, b"b" * 65536)
        node.stop(how)
    assert list(node.memory_dir.iterdir()) == []
    assert not node.socket.exists()
    node.start()
    with node.login(lun) as session:
        assert session.read(0, 128) == b"b" * 65536
    assert node.json("lseventlog -message no") == []


def test_a_hangup_does_not_stop_the_node(node):
    os.kill(node.pid, signal.SIGHUP)
    node.wait_for_log("SIGHUP")
    node.svcctl("lsnode")


def test_a_newer_or_damaged_database_is_refused_and_left_as_it_is(node):
    node.provision()
    node.stop()
    file = node.state_dir / "config.db"
    good = file.read_bytes()
    for statement, reason in [
        ("PRAGMA user_version = 99", "run the newer svcnode"),
        ("""UPDATE records SET record = replace(record, '"first":0', '"first":8')""", "fails its checksum"),
    ]:
        file.write_bytes(good)
        database = sqlite3.connect(file, isolation_level=None)
        database.execute(statement)
        database.close()
        before = file.read_bytes()
        assert reason in failed_start(node).splitlines()[-1]
        assert file.read_bytes() == before
    file.write_bytes(b"not a database" * 100)
    assert "run recoversystem" in failed_start(node).splitlines()[-1]
    file.write_bytes(good)
    node.start()
    assert node.vdisk()["status"] == "online"


def test_a_missing_database_is_never_replaced_by_an_empty_one(node):
    node.provision()
    node.kill()
    file, log = node.state_dir / "config.db", node.state_dir / "config.db-wal"
    kept, logged = file.rename(node.directory / "kept"), log.read_bytes()
    assert "missing or empty" in failed_start(node).splitlines()[-1]
    file.touch()
    assert "missing or empty" in failed_start(node).splitlines()[-1]
    assert log.read_bytes() == logged
    kept.rename(file)
    node.start()
    assert node.vdisk()["status"] == "online"


def test_a_database_that_is_out_of_date_is_refused(node):
    node.provision("old")
    file, backup = node.state_dir / "config.db", node.directory / "backup.db"
    with closing(sqlite3.connect(file)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    node.provision("new")
    node.stop()
    shutil.copy(backup, file)
    assert "lacks the last 3 changes" in failed_start(node).splitlines()[-1]
    for each in node.state_dir.glob("config.db*"):
        each.unlink()
    shutil.copy(backup, file)
    for _ in range(4):  # Each start counts as changes, which must not add up to those that it lacks.
        assert "the mdisks hold a newer configuration" in failed_start(node).splitlines()[-1]


def test_a_password_in_an_array_url_is_never_shown(make_node):
    node = make_node(start=False)
    node.config["backend"]["paths"].append("iscsi://user%hunter2hunter2@127.0.0.1:1/no-lun")
    node.config_file.write_text(to_toml(node.config))
    done = run([BIN / "svcnode", "--config", node.config_file, "--check"])
    assert done.returncode == 1
    assert "backend.paths" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
