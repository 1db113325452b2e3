"""What svcnode makes of its etcd. tests/unit/cluster has the races and the refusals."""

import pytest

from harness.cluster import Cluster
from harness.etcd import Etcd
from harness.system import free_port


def refusal(node):
    before = len(node.log())
    node.spawn()
    assert node.wait_for_exit() == 1
    return node.log()[before:]


def host_names(node):
    return [row["name"] for row in node.json("lshost")]


def test_tls_with_a_client_certificate_and_no_proxy(monkeypatch):
    with Cluster(etcd=Etcd(tls=True)) as cluster:
        with monkeypatch.context() as environment:
            for name in ("http_proxy", "https_proxy", "HTTPS_PROXY"):
                environment.setenv(name, f"http://127.0.0.1:{free_port()}")
            first, second = cluster.start()
        first.svcctl("mkhost -name h -iscsiname iqn.2026-12.example:h")
        first.svcctl("chhost -chapsecret not-for-the-log h")
        assert host_names(second) == ["h"]
        assert "not-for-the-log" not in cluster.logs()


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        ("another authority", "not from cluster.etcd_ca"),
        ("another address", "not for that address"),
        ("no certificate", "cluster.etcd_cert"),
        ("another key", "must be a certificate and its key"),
    ],
)
def test_a_mistake_with_tls_is_named_and_nothing_is_stored(mistake, reason):
    with Cluster(1, etcd=Etcd(tls=True)) as cluster, Etcd(tls=True) as other:
        [node] = cluster.nodes
        keys = node.config["cluster"]
        if mistake == "another authority":
            keys["etcd_ca"] = other.settings()["etcd_ca"]
        elif mistake == "another address":
            keys["etcd"] = [f"https://localhost:{cluster.etcd.port}"]
        elif mistake == "no certificate":
            del keys["etcd_cert"], keys["etcd_key"]
        else:
            keys["etcd_key"] = other.settings()["etcd_key"]
            assert reason in refusal(node)
            return
        node.spawn()
        node.wait_for_log(reason)
        assert cluster.etcd.ctl("get", "--prefix", "/") == ""


def test_a_member_never_starts_as_a_single_node():
    with Cluster(1) as cluster:
        [node] = cluster.start()
        node.stop()
        del node.config["cluster"]["etcd"]
        assert "belongs to a node of a cluster" in refusal(node)


@pytest.mark.parametrize("loss", ["wiped", "old backup"])
def test_an_etcd_that_lost_data_is_refused_and_restored_from_a_node(loss):
    with Cluster() as cluster:
        first, second = cluster.start()
        backup = cluster.etcd.back_up()
        lun = first.provision()
        with first.login(lun) as session:
            session.write(0, b"kept" * 1024)
        cluster.kill(first, second, lose_memory=False)
        cluster.etcd.wipe() if loss == "wiped" else cluster.etcd.restore(backup)
        cluster.etcd.start()
        assert "restore-etcd" in refusal(second)

        (second.state_dir / "restore-etcd").touch()
        cluster.start(second, first)
        with first.login(lun) as session:
            assert session.read(0, 8) == b"kept" * 1024
