"""svcctl supportbundle: what it has, and what it must not."""

import json
import re
import sqlite3
import tarfile
from contextlib import closing

from harness.iscsi import HOST_IQN
from harness.remote_fixtures import listen_for_partners
from harness.system import BIN, free_port, output_of, run


def contents(path):
    with tarfile.open(path, "r:gz") as bundle:
        return {each.name.split("/", 1)[1]: bundle.extractfile(each).read().decode() for each in bundle}


def test_it_has_all_that_tells_of_a_fault_and_no_secret(make_rig, tmp_path):
    rig = make_rig()
    node, lun = rig.node, rig.add_lun()
    rig.array.require_chap("node", "planted-array")
    rig.paths[:] = [path.replace("//", "//node%planted-array@") for path in rig.paths]
    rig.paths.append(rig.cables[0].url(2).replace("//", "//node%planted-wrong@"))
    listen_for_partners(node)
    node.config["listen"]["rest"] = f"127.0.0.1:{free_port()}"
    node.start()
    node.wait_for_mdisks(1)
    rig.wait_for_paths(lun)
    host_lun = rig.vdisk_on(lun)
    node.svcctl("chhost -chapsecret planted-host -targetchapsecret planted-target host0")
    node.svcctl(f"mkippartnership -clusterip 127.0.0.1:{free_port()} -chapsecret planted-partner")
    node.svcctl("chuser -password planted-Password1 superuser")
    node.refusal("chuser -password planted-Refused1 nobody")
    node.login(host_lun, chap=(HOST_IQN, "planted-host")).logout()
    rig.cables[0].cut()
    rig.wait_for_paths(lun, rig.cables[:1], active=False)

    path = tmp_path / "bundle.tar.gz"
    assert node.svcctl("supportbundle", path) == f"Saved {path}\n"
    assert path.stat().st_mode & 0o777 == 0o600
    files = contents(path)
    assert [name for name in files if name.endswith(".error")] == []
    assert "svcctl 0." in files["versions.txt"]
    assert "\nprobe_interval 100ms\n" in files["settings.txt"]
    assert "node1 is ready" in files["log.txt"]
    assert "mdisk mdisk0, event 2010" in files["health.txt"]
    assert "svcnode_path_usable" in files["metrics.txt"]
    for listing in "lsvdisk", "lshost", "lseventlog", "lstrace", "lsvdiskstats", "lsmdisk-0", "lsuser", "catauditlog":
        assert json.loads(files[f"listings/{listing}.json"])

    with closing(sqlite3.connect(f"file:{node.state_dir}/config.db?mode=ro", uri=True)) as database:
        stored = "\n".join(database.iterdump())
    (password_hash,) = re.findall(r"\$argon2[^\"]*\$([^\"$]+)\"", stored)
    (stretched,) = re.findall(r'secret":"([^"]{16,})"', stored)
    key = re.search(r"PRIVATE KEY-----\n(.*?)\n-----", (node.state_dir / "rest.pem").read_text(), re.DOTALL)[1]
    secrets = ["planted", "argon2", password_hash, stretched, "PRIVATE KEY", *key.split()]
    assert [(name, secret) for name, text in files.items() for secret in secrets if secret in text] == []


def test_it_overwrites_nothing_and_leaves_nothing_half_made(node, tmp_path):
    said = output_of(run(["env", "-C", tmp_path, BIN / "svcctl", "--socket", node.socket, "supportbundle"]))
    (first,) = tmp_path.iterdir()
    assert re.fullmatch(r"Saved svcnode-support-\d{12}\.tar\.gz\n", said)
    assert contents(first)["health.txt"].startswith("OK")

    before = first.read_bytes()
    assert "File exists" in node.refusal("supportbundle", first)
    assert "No such file" in node.refusal("supportbundle", tmp_path / "absent/bundle.tar.gz")
    node.stop()
    assert "cannot reach a node" in node.refusal("supportbundle", tmp_path / "second.tar.gz")
    assert (list(tmp_path.iterdir()), first.read_bytes()) == ([first], before)
