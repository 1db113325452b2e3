"""Users, roles, tokens, the certificate and the audit log."""

import getpass
import json
import ssl
import stat
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from datetime import datetime

import pytest

from harness.node import Node
from harness.pair_fixtures import NO_FAILOVER
from harness.rest import PASSWORD, Rest, superuser
from harness.system import MIB, output_of, run, wait_until

DENIED = "CMMVC6253E"


@pytest.fixture
def node(make_node):
    return make_node(rest="127.0.0.1")


def user_in(node, group, name="ann"):
    node.svcctl(f"mkuser -name {name} -usergrp {group} -password", PASSWORD)
    return Rest(node).login(name)


def is_admitted(rest):
    return {200: True, 403: False}[rest.try_call("lssystem").status]


def test_a_new_system_has_no_password(node):
    [user] = node.json("lsuser")
    assert (user["name"], user["password"], user["usergrp_name"]) == ("superuser", "no", "SecurityAdmin")
    for password in "", "passw0rd", "superuser":
        assert Rest(node).try_login(password=password).status == 403
    assert superuser(node).call("lscurrentuser")["role"] == "SecurityAdmin"


def test_a_password_is_kept_only_as_an_argon2id_hash(node):
    superuser(node).call("mkuser", name="ann", usergrp="Monitor", password="ann's own secret")
    Rest(node).try_login("ann's own secret")
    node.kill()
    stored = b"".join(file.read_bytes() for file in node.state_dir.iterdir() if file.is_file()) + node.log().encode()
    assert b"$argon2id$v=19$m=65536,t=2" in stored
    assert PASSWORD.encode() not in stored and b"own secret" not in stored
    node.start()
    assert Rest(node).login("ann", "ann's own secret").call("lscurrentuser")["name"] == "ann"
    assert "argon2" not in node.svcctl("lsuser ann")


def test_users_and_groups_refuse_what_would_not_work(node):
    for password in "short", "x" * 129, " leading", "line end\r", "pässword":
        refusal = node.refusal("chuser -password", password, "superuser")
        assert "printable ASCII" in refusal and password.strip() not in refusal.replace("no line end", "")
    for line in "rmuser superuser", "chuser -usergrp Monitor superuser", "rmusergrp 4", "chusergrp -role Monitor 0":
        assert "built in" in node.refusal(line)
    assert "-role takes Monitor or" in node.refusal("mkusergrp -name g -role local")
    assert "no SSH server" in node.refusal("mkuser -name ann -usergrp Monitor -keyfile key.pub")
    assert "CMMVC6035E" in node.refusal("mkuser -name superuser -usergrp Monitor")
    assert "control socket" in node.refusal("chcurrentuser -oldpassword a -password b")


def test_each_role_has_its_commands(node):
    node.provision("source", mib=1)
    node.provision("target", mib=1)
    node.svcctl("mkfcmap -name map -source source -target target")
    node.svcctl("mkusergrp -name team -role monitor")
    ann = user_in(node, "team")
    calls = {
        "lsvdisk": ((), {}),
        "chfcmap": (("map",), {"copyrate": 0}),
        "detectmdisk": ((), {}),
        "chvdisk": (("source",), {"weight": 50}),
        "chuser": (("superuser",), {"unlock": True}),
    }
    allowed = {
        "Monitor": {"lsvdisk"},
        "CopyOperator": {"lsvdisk", "chfcmap"},
        "Service": {"lsvdisk", "detectmdisk"},
        "Administrator": calls.keys() - {"chuser"},
        "SecurityAdmin": calls.keys(),
    }
    for role, commands in allowed.items():
        node.svcctl(f"chusergrp -role {role} team")
        for command, (arguments, options) in calls.items():
            if command in commands:
                ann.call(command, *arguments, **options)
            else:
                assert DENIED in ann.refusal(command, *arguments, **options)
    assert "has the user ann" in node.refusal("rmusergrp team")
    node.svcctl("rmusergrp -force team")
    assert ann.call("lscurrentuser")["role"] == "Monitor"


def test_only_listings_and_these_commands_need_less_than_an_administrator(node):
    commands = {}
    for path, item in Rest(node).request("GET", "/rest/openapi.json").json["paths"].items():
        name, role = path.split("/")[1], item["post"].get("x-role", "none")
        if role not in ("Administrator", "SecurityAdmin") and not (name.startswith("ls") and role == "Monitor"):
            commands.setdefault(role, set()).add(name)
    flash = {verb + noun for verb in ("prestart", "start", "stop", "ch") for noun in ("fcmap", "fcconsistgrp")}
    remote = {verb + noun for verb in ("start", "stop", "switch", "ch") for noun in ("rcrelationship", "rcconsistgrp")}
    assert commands == {
        "none": {"auth", "logout"},
        "any": {"chcurrentuser"},
        "Monitor": {"catauditlog", "exportsystemcert", "health", "hostsetup", "metrics", "showsettings", "top"},
        "CopyOperator": flash | remote,
        "Service": {"cheventlog", "detectmdisk", "rmnode", "showlog", "stopsystem"},
    }


def test_only_an_administrator_names_a_change_volume(node):
    ann = user_in(node, "CopyOperator")
    assert "r does not exist" in ann.refusal("chrcrelationship", "r", name="other")
    options = {"masterchange": "payroll"}, {"auxchange": "payroll"}
    for option in options:
        assert DENIED in ann.refusal("chrcrelationship", "r", **option)
    node.svcctl("chuser -usergrp Administrator ann")
    for option in options:
        assert "r does not exist" in ann.refusal("chrcrelationship", "r", **option)


@contextmanager
def queue_of(call):
    """Makes twelve calls, four at a time, which hash in turn, and enters the block when the first has ended."""
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(call, number) for number in range(12)]
        assert next(as_completed(answers)).result().status == 200
        yield
        assert all(answer.result().status in (200, 403) or DENIED in answer.result().json for answer in answers)


def check_that_queued_commands_lapse(ann, node, change):
    with queue_of(lambda number: ann.try_call("mkuser", name=f"u{number}", usergrp="Monitor", password=PASSWORD)):
        node.svcctl(change)
        users = node.json("lsuser")
    assert node.json("lsuser") == users


@pytest.mark.parametrize("change", ["rmuser ann", "chuser -usergrp Administrator ann"])
def test_a_command_that_is_under_way_lapses_with_its_users_rights(node, change):
    check_that_queued_commands_lapse(user_in(node, "SecurityAdmin"), node, change)


def test_a_queued_command_does_not_undo_a_lock(node):
    ann = user_in(node, "SecurityAdmin")
    with queue_of(lambda _: ann.try_call("chuser", "ann", unlock=True, password=PASSWORD)):
        node.svcctl("chuser -lock ann")
    assert node.json("lsuser ann")["locked"] == "yes"


@pytest.mark.parametrize(
    "change", ["chuser -password another ann", "chuser -nopassword ann", "chuser -lock ann", "rmuser ann"]
)
def test_a_change_of_the_user_ends_its_tokens(node, change):
    ann = user_in(node, "Monitor")
    node.svcctl("chuser -password", PASSWORD, "ann")  # As a playbook's second run does.
    assert is_admitted(ann)
    node.svcctl(change)
    assert not is_admitted(ann)
    assert ann.try_login("ann").status == 403
    node.try_svcctl("mkuser -name ann -usergrp Monitor")
    node.svcctl("chuser -unlock -password", PASSWORD, "ann")
    assert not is_admitted(ann)
    assert is_admitted(ann.login("ann"))


def test_a_logout_ends_only_its_own_token(node):
    one, other = superuser(node), Rest(node).login()
    one.call("logout")
    assert (is_admitted(one), is_admitted(other)) == (False, True)


def test_a_user_changes_its_own_password(node):
    ann = user_in(node, "Monitor")
    node.svcctl("chuser -forcepasswordchange ann")
    assert "chcurrentuser" in ann.try_call("lsvdisk").json
    assert ann.call("lscurrentuser")["password_change_required"] == "yes"
    assert "-oldpassword is wrong" in ann.refusal("chcurrentuser", oldpassword="a guess", password="the new one")
    assert ann.try_call("lscurrentuser").status == 403
    ann.login("ann").call("chcurrentuser", oldpassword=PASSWORD, password="the new one")
    assert is_admitted(ann.login("ann", "the new one"))


def test_a_token_is_good_for_one_guess_at_the_password(node):
    ann = user_in(node, "Monitor")
    [refusal] = {ann.refusal("chcurrentuser", oldpassword=guess, password="short") for guess in (PASSWORD, "wrong")}
    assert "printable ASCII" in refusal
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(
            lambda n: ann.try_call("chcurrentuser", oldpassword=f"guess {n}", password="new one"), range(8)
        )
        assert sorted(answer.status for answer in answers) == [403] * 7 + [500]
    node.wait_for_log("refused a wrong old password from 127.0.0.1 as ann")
    [entry] = node.json("catauditlog -filtervalue cluster_user=ann")
    assert (entry["action_cmd"], entry["result"]) == ("chcurrentuser -oldpassword #### -password ####", "6253")


def test_one_user_does_not_get_all_places(node):
    ann, admin = user_in(node, "Monitor"), superuser(node)
    with ThreadPoolExecutor(48) as pool:
        answers = [pool.submit(ann.try_call, "top", interval=10) for _ in range(48)]
        assert next(as_completed(answers)).result().status == 429
        assert is_admitted(admin)
        assert {answer.result().status for answer in answers} == {200, 429}
    assert is_admitted(ann)


def test_a_token_expires_when_old_or_idle(make_node):
    node = make_node(start=False, rest="127.0.0.1")
    node.config["access"] = {"token_lifetime": "1s"}
    node.start()
    rest = superuser(node)
    wait_until(lambda: not is_admitted(rest), "a token that is in use to expire")
    node.config["access"] = {"token_idle_timeout": "1s"}
    node.restart()
    rest.login()
    time.sleep(1)  # Asking would be a use.
    assert not is_admitted(rest)


def guess_until_slowed(rest, user):
    answers = []

    def is_slowed():
        answers.append(rest.try_login(user, "a wrong guess"))
        return answers[-1].status == 429

    wait_until(is_slowed, "guessing to be slowed")
    return answers


def test_guessing_is_slowed_alike_for_every_name_and_not_for_good(node):
    admin = superuser(node)
    real = guess_until_slowed(Rest(node, "127.0.0.2"), "superuser")
    unreal = guess_until_slowed(Rest(node, "127.0.0.3"), "nobody")
    assert {answer.body for answer in real[:-1]} == {answer.body for answer in unreal[:-1]} == {real[0].body}
    assert min(len(real), len(unreal)) > 5
    assert int(real[-1].headers["Retry-After"]) >= 1
    admin.login()
    guesser = Rest(node, "127.0.0.2")
    wait_until(lambda: guesser.try_login().status == 200, "the wait to end")
    assert "refused a login from 127.0.0.2 as superuser" in node.log()


def test_guesses_that_come_together_are_counted_one_by_one(node):
    superuser(node)
    guesser = Rest(node, "127.0.0.2")
    start = time.monotonic()
    with ThreadPoolExecutor(24) as pool:
        answers = list(pool.map(lambda number: guesser.try_login(password=f"guess {number}").status, range(24)))
        assert set(answers) == {403, 429}
        assert 2 ** (answers.count(403) - 5) - 1 <= time.monotonic() - start
        admin = Rest(node)
        assert set(pool.map(lambda _: admin.try_login().status, range(8))) == {200}


def test_users_belong_to_the_cluster(make_cluster):
    cluster = make_cluster(array=False, lease=NO_FAILOVER, rest="127.0.0.1")
    one, other = cluster.nodes
    superuser(one).call("mkuser", name="ann", usergrp="Administrator", password=PASSWORD)
    ann = Rest(other).login("ann")
    ann.call("mkhost", name="db", iscsiname="iqn.2026-12.example:db")
    assert other.json("catauditlog")[-1]["cluster_user"] == "ann"
    ann.call("chcurrentuser", oldpassword=PASSWORD, password="the new one")
    ann.login("ann", "the new one")
    one.svcctl("chuser -lock ann")
    wait_until(lambda: not is_admitted(ann), "the lock to reach the other node")


def test_a_command_that_waits_for_the_cluster_lapses_with_its_user(make_cluster):
    one, other = make_cluster(array=False, lease=NO_FAILOVER, rest="127.0.0.1").nodes
    check_that_queued_commands_lapse(user_in(one, "SecurityAdmin"), other, "rmuser ann")


def test_a_node_without_etcd_only_shows_over_rest(make_cluster):
    cluster = make_cluster(1, array=False, lease=NO_FAILOVER, rest="127.0.0.1")
    [node] = cluster.nodes
    ann = user_in(node, "Administrator")
    cluster.etcd.stop()
    wait_until(
        lambda: "etcd cannot be used" in node.svcctl("lseventlog -fixed no -message no"), "the node to miss etcd"
    )
    assert "only lists and shows" in ann.refusal("stopsystem", node=node.name, force=True)
    assert is_admitted(ann)
    assert "only lists and shows" in ann.refusal("chcurrentuser", oldpassword="a guess", password="the new one")
    assert not is_admitted(ann)
    node.svcctl("chsystemcert -mkselfsigned")
    cluster.etcd.start()
    ann = Rest(node).login("ann")
    wait_until(lambda: ann.try_call("detectmdisk").status == 200, "changes to be taken again")


def served_certificate(rest):
    return ssl.get_server_certificate((rest.host, rest.port))


def test_the_first_certificate_names_the_node_and_lasts(make_node, tmp_path):
    node = make_node(rest="127.0.0.7")
    rest = Rest(node)
    assert stat.S_IMODE((node.state_dir / "rest.pem").stat().st_mode) == 0o600
    assert "PRIVATE" not in rest.certificate
    file = tmp_path / "node.pem"
    file.write_text(rest.certificate)
    host = output_of(run(["uname", "-n"])).strip()
    output_of(run(["openssl", "verify", "-CAfile", file, "-verify_ip", "127.0.0.7", "-verify_hostname", host, file]))
    fingerprint = output_of(run(["openssl", "x509", "-in", file, "-noout", "-fingerprint", "-sha256"]))
    assert node.json("lssystemcert")["sha256_fingerprint"] == fingerprint.strip().split("=")[1]
    node.restart()
    assert served_certificate(rest) == rest.certificate


def issue(folder, name, *options, key="rsa:2048"):
    files = folder / f"{name}.pem", folder / f"{name}.key"
    request = ["openssl", "req", "-x509", "-newkey", key, "-noenc", "-subj", f"/CN={name}"]
    output_of(run([*request, "-out", files[0], "-keyout", files[1], *options]))
    return files


def test_a_certificate_is_replaced_without_a_restart(node, tmp_path):
    rest = superuser(node)
    root, root_key = issue(tmp_path, "root")
    middle, middle_key = issue(tmp_path, "middle", "-CA", root, "-CAkey", root_key)
    leaf, key = issue(tmp_path, "leaf", "-CA", middle, "-CAkey", middle_key, "-addext", "subjectAltName=IP:127.0.0.1")
    rest.call("chsystemcert", install=True, pem=key.read_text() + leaf.read_text() + middle.read_text())
    rest.tls = ssl.create_default_context(cafile=root)
    assert rest.call("lssystemcert")["issuer"] == "CN=middle"
    assert "PRIVATE" not in node.svcctl("exportsystemcert") + node.svcctl("catauditlog")

    assert DENIED in rest.refusal("chsystemcert", install=True, file=str(root), keyfile=str(root_key))
    weak, weak_key = issue(tmp_path, "weak", key="rsa:1024")
    for files, reason in [
        ((root, key), "not that of the first certificate"),
        ((root, root), "no private key"),
        ((key, key), "no certificate"),
        ((weak, weak_key), "too small"),
        ((root.name, key), "full path"),
    ]:
        assert reason in node.refusal("chsystemcert -install -file", files[0], "-keyfile", files[1])
    assert served_certificate(rest) == leaf.read_text()
    node.svcctl("chsystemcert -install -file", root, "-keyfile", root_key)
    assert served_certificate(rest) == root.read_text()

    node.svcctl("chsystemcert -mkselfsigned -validity 30 -subjectalternativename san.example,2001:db8::1")
    shown = Rest(node).login().call("lssystemcert")
    assert "DNS:san.example" in shown["subject_alternative_names"]
    assert (datetime.strptime(shown["valid_until"], "%y%m%d%H%M%S") - datetime.now()).days in (29, 30)


def test_a_damaged_certificate_stops_no_start(node):
    node.stop()
    (node.state_dir / "rest.pem").write_text("damaged")
    node.start()
    node.wait_for_log("replace it with chsystemcert")
    node.svcctl("chsystemcert -mkselfsigned")
    assert is_admitted(superuser(node))


def test_the_audit_log_says_who_changed_what_from_where(node):
    node.svcctl("mkuser -name ann -usergrp Administrator -password", PASSWORD)
    ann = Rest(node, "127.0.0.5").login("ann")
    ann.call("mkhost", name="db one", iscsiname="iqn.2026-12.example:db")
    ann.call("chhost", "db one", chapsecret="a chap secret")
    ann.call("lshost")
    ann.refusal("rmhost", "a\nb")
    node.kill()
    with (node.state_dir / "audit.log").open("a") as file:
        file.write('{"torn')
    node.start()
    node.svcctl("rmhost 0")
    fields = "audit_seq_no", "cluster_user", "origin", "ssh_ip_address", "result", "res_obj_id", "action_cmd"
    me = getpass.getuser()
    assert [tuple(row[field] for field in fields) for row in node.json("catauditlog")] == [
        ("0", me, "CLI", "", "0", "1", "mkuser -name ann -usergrp Administrator -password ####"),
        ("1", "ann", "REST", "127.0.0.5", "0", "0", "mkhost -name 'db one' -iscsiname iqn.2026-12.example:db"),
        ("2", "ann", "REST", "127.0.0.5", "0", "", "chhost -chapsecret #### 'db one'"),
        ("3", "ann", "REST", "127.0.0.5", "5753", "", "rmhost 'a\nb'"),
        ("4", me, "CLI", "", "0", "", "rmhost 0"),
    ]
    [latest] = node.svcctl("catauditlog -nohdr -first 1 -filtervalue cluster_user=ann").splitlines()
    assert latest.startswith("3 ")


def test_refusals_are_audited_but_cannot_flush_the_log(node):
    ann, bob = user_in(node, "CopyOperator"), user_in(node, "Monitor", "bob")
    large = dict.fromkeys(("name", "consistgrp", "masterchange", "auxchange"), "\x01'" * 500)
    for _ in range(120):
        assert DENIED in ann.refusal("chrcrelationship", "target", **large)
    bob.refusal("showlog")
    bob.refusal("lsvdisk", "absent")
    node.svcctl("chuser -usergrp Service ann")
    ann.call("detectmdisk")
    *refused, denied, done = node.json("catauditlog -filtervalue origin=REST")
    assert [row["result"] for row in refused] == ["6253"] * 100
    assert refused[0]["action_cmd"].endswith(" target")
    assert "more refusals are left out" in refused[-1]["action_cmd"]
    assert (denied["cluster_user"], denied["action_cmd"], denied["result"]) == ("bob", "showlog", "6253")
    assert (done["cluster_user"], done["action_cmd"]) == ("ann", "detectmdisk")
    assert max(map(len, (node.state_dir / "audit.log").read_bytes().splitlines())) < 1300


def test_the_audit_log_is_bounded_and_versioned():
    with Node() as node:
        node.start()
        node.svcctl("detectmdisk")
        log = node.state_dir / "audit.log"
        entry = json.loads(log.read_text())
        for _ in range(2):
            with log.open("a") as file:
                file.write(json.dumps(entry | {"command": "x" * 4 * MIB}) + "\n")
            node.svcctl("detectmdisk")
        assert sum(file.stat().st_size for file in node.state_dir.glob("audit.*")) < 5 * MIB
        assert node.json("catauditlog -first 1")[0]["audit_seq_no"] == "2"
        log.write_text(json.dumps(entry | {"format": 2}) + "\n")
        assert "run the newer svcnode" in node.refusal("catauditlog")
