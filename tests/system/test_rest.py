"""The REST transport: SVC's conventions, the OpenAPI description, and requests that pass a bound."""

import contextlib
import gzip
import http.client
import json
import os
import re
import socket
from pathlib import Path

import jsonschema
import pytest

from harness.node import Node
from harness.rest import PASSWORD, superuser
from harness.system import KIB, MIB, PATIENCE_SECONDS, output_of, run, wait_until

OPENAPI_SCHEMA = Path("/usr/share/openapi-specification/schemas/v3.0/schema.json")
MAX_CONNECTIONS = 128


@pytest.fixture(scope="module")
def shared():
    with Node(rest="127.0.0.1") as node:
        # So that no test's request is late on a loaded machine, and none ends only by being late.
        node.config["access"] = {"request_timeout": "300s"}
        node.start()
        node.provision("data", mib=16)
        yield node


@pytest.fixture(scope="module")
def rest(shared):
    return superuser(shared)


def plain_socket(rest):
    return socket.create_connection((rest.host, rest.port), PATIENCE_SECONDS, (rest.source, 0))


def tls_socket(rest):
    return rest.tls.wrap_socket(plain_socket(rest), server_hostname=rest.host)


def head(rest, path, *lines, method="POST"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", f"X-Auth-Token: {rest.token}", *lines, "", ""]).encode()


def all_that_comes(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))


def statuses(received):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", received)]


def test_curl_verifies_the_certificate_logs_in_and_makes_a_vdisk(shared, rest, tmp_path):
    (tmp_path / "node.pem").write_text(rest.certificate)

    def curl(path, *options):
        command = ["curl", "--noproxy", "*", "-sS", "--fail", "--cacert", tmp_path / "node.pem", "-X", "POST"]
        return output_of(run([*command, *options, f"{rest.url}/rest/{path}"]))

    login = json.loads(curl("auth", "-H", "X-Auth-Username: superuser", "-H", f"X-Auth-Password: {PASSWORD}"))
    token = ("-H", f"X-Auth-Token: {login['token']}")
    made = json.loads(curl("mkvdisk", *token, "-d", '{"name": "by curl", "mdiskgrp": "pool0", "size": 16}'))
    assert made["message"] == f"Virtual Disk, id [{made['id']}], successfully created"
    assert json.loads(curl("v1/lsvdisk/by%20curl", *token, "--compressed", "--tls-max", "1.2"))[0]["id"] == made["id"]
    assert curl("rmvdisk/by%20curl", *token) == '""'
    assert "by curl" not in shared.svcctl("lsvdisk")


@pytest.mark.parametrize("line", ["lsvdisk", "lsvdisk data", "lshost host0", "lsmdiskgrp", "lsfcmap", "lssystem"])
def test_a_listing_is_what_svcctl_prints_as_json(shared, rest, line):
    assert rest.call(*line.split()) == shared.json(line)


@pytest.mark.parametrize("body", [None, b"", b"null", b"{}", b'{"bytes": false, "filtervalue": null, "new": null}'])
def test_no_options_can_be_said_in_many_ways(rest, body):
    assert rest.request("POST", "/rest/lsvdisk/data", body).json[0]["capacity"] == "16.00MB"


def test_values_may_be_strings_numbers_and_flags(rest):
    rest.call("mkvdisk", name="v", mdiskgrp=0, size="1", unit="mb", rsize="0%", autoexpand=True)
    rest.call("expandvdisksize", "v", size=1.5, unit="mb")
    assert rest.call("lsvdisk", "v", bytes=True)[0]["capacity"] == str(5 * MIB // 2)
    rest.call("mkvdiskhostmap", "v", host="host0", scsi=None, force=False)
    assert "CMMVC5840E" in rest.refusal("rmvdisk", "v", force=False)
    rest.call("rmvdisk", "v", force=True)


def test_options_may_stand_in_the_path(rest):
    assert rest.call("lsmdiskgrp", "-gui", "pool0")["name"] == "pool0"
    assert rest.call("lsvdisk", "-filtervalue", "name=d*", "-bytes")[0]["capacity"] == str(16 * MIB)
    assert "a/b+c%41" in rest.refusal("lsvdisk", "a/b+c%41")


def test_a_value_is_never_taken_for_an_option_or_the_object(rest):
    assert "-force takes no value" in rest.refusal("rmvdisk", force="data")
    assert "-name needs a value" in rest.refusal("chvdisk", "other", "data", name=True)
    assert "-name needs a value" in rest.refusal("chvdisk", "data", name="-cache")
    assert "did you mean -name?" in rest.refusal("chvdisk", "data", nmae="x")
    assert "given twice" in rest.request("POST", "/rest/chvdisk/data", b'{"name": "a", "name": "b"}').json
    assert rest.call("lsvdisk", "data")


def test_a_refusal_has_its_code_after_the_last_colon(rest):
    assert rest.refusal("lsvdisk", "absent").startswith("error code: 1, error text: CMMVC5754E The vdisk absent ")
    text = rest.refusal("lshost", "iqn.2026-12.example:a: b")
    assert text.split(":")[-1].split()[0] == "CMMVC5754E"
    assert r"example\x3aa - b" in text
    assert rest.request("POST", "/rest/v1/lsvdisk/absent").status == 409


def test_an_unknown_command_is_not_found_unless_it_is_a_listing(rest):
    assert "CMMVC7205E" in rest.refusal("lsnosuchthing")
    answer = rest.try_call("mkvdsk")
    assert answer.status == 404
    assert "did you mean mkvdisk?" in answer.json


def test_a_command_needs_post_and_a_token(rest):
    for method in "GET", "PUT", "DELETE":
        assert rest.request(method, "/rest/rmvdisk/data").headers["Allow"] == "POST"
    for token in "", "0" * 64, rest.token[:-1]:
        assert rest.request("POST", "/rest/lsvdisk", headers={"X-Auth-Token": token}).status == 403


def test_the_page_is_served_with_a_strict_policy(rest):
    page = rest.request("GET", "/?a=b", headers={"X-Auth-Token": "", "Range": "bytes=0-0," * 700 + "0-0"})
    assert (page.status, page.headers.get_content_type()) == (200, "text/html")
    for answer in page, rest.try_call("lsvdisk"), rest.request("POST", "/rest/lsvdisk", b" " * MIB):
        policy = answer.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'self';") and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
    for path in "/../state/rest.pem", "/%2e%2e/node.toml", "/rest.pem", "/rest/":
        assert rest.request("GET", path).status == 404


def test_the_openapi_description_is_valid_and_true(shared, rest):
    document = rest.request("GET", "/rest/openapi.json", headers={"X-Auth-Token": ""}).json
    jsonschema.validate(document, json.loads(OPENAPI_SCHEMA.read_text()))
    operations = [path["post"] for path in document["paths"].values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations)
    resolver = jsonschema.RefResolver.from_schema(document)
    for reference in set(re.findall(r'"\$ref": "(.*?)"', json.dumps(document))):
        resolver.resolve(reference)

    def fits(value, part):
        schema = part["content"]["application/json"]["schema"]
        return jsonschema.Draft4Validator(schema, resolver=resolver).is_valid(value)

    body = document["paths"]["/mkvdisk"]["post"]["requestBody"]
    assert fits({"mdiskgrp": "pool0", "size": 1, "cache": "none"}, body)
    assert not fits({"size": 1}, body)
    assert not fits({"mdiskgrp": "pool0", "size": 1, "cache": "some"}, body)
    listings = [path[1:] for path in document["paths"] if path.startswith("/ls") and "{" not in path]
    assert len(listings) > 30
    for line in *listings, "lshost host0", "lsvdisk data", "detectmdisk":
        if (answer := rest.try_call(*line.split())).status == 200:
            assert fits(answer.json, document["components"]["responses"]["Answer"]), line
    for command in set(re.findall(r"^  (\w+)  ", shared.svcctl("help"), re.M)):
        if not {f"/{command}", f"/{command}/{{object}}"} & document["paths"].keys():
            assert "only on the node" in rest.refusal(command)


@pytest.mark.parametrize(
    "body",
    [
        b"[" * 200_000,
        b'{"a":' * 40_000,
        b'{"mdisk": ["a"]}',
        b'{"name": "s3cret',
        b"7",
        b'{"name": "\xff"}',
        b'{"name": "a\\u0000b"}',
        json.dumps(dict.fromkeys(map(str, range(9000)))).encode(),
    ],
    ids=range(8),
)
def test_a_body_must_be_one_flat_object(rest, body):
    answer = rest.request("POST", "/rest/chvdisk/data", body)
    assert answer.status == 400
    assert "s3cret" not in answer.json


def test_a_packed_body_is_not_unpacked(rest):
    answer = rest.request("POST", "/rest/lsvdisk", gzip.compress(b" " * MIB), {"Content-Encoding": "gzip"})
    assert answer.status == 400


@pytest.mark.parametrize(
    ("path", "lines", "body", "status"),
    [
        ("/rest/lsvdisk", ["Content-Length: 10000000000"], b"", 413),
        ("/rest/lsvdisk", ["Content-Length: 10000000000", "Expect: 100-continue"], b"", 413),
        ("/rest/lsvdisk", ["Content-Length: -1"], b"", 413),
        ("/rest/lsvdisk", ["Transfer-Encoding: chunked"], b"ffffff\r\n" + b" " * 300 * KIB, 413),
        ("/rest/lsvdisk", ["A: b"] * 5000, b"", 431),
        ("/rest/" + "x" * 9000, [], b"", 414),
        ("/rest/" + "x" * MIB, [], b"", 431),
        ("/two words", [], b"", 400),
    ],
    ids=range(8),
)
def test_an_oversized_request_is_refused_before_its_end(rest, path, lines, body, status):
    with tls_socket(rest) as connection:
        connection.sendall(head(rest, path, *lines) + body)
        received = all_that_comes(connection)
    assert statuses(received) == [status]
    assert b"Connection: close" in received


def test_one_connection_carries_many_requests(rest):
    chunked = head(rest, "/rest/lsvdisk", "Transfer-Encoding: chunked") + b"2\r\nnu\r\n2\r\nll\r\n0\r\n\r\n"
    largest = head(rest, "/rest/lshost", f"Content-Length: {256 * KIB}") + b"{}".ljust(256 * KIB)
    hidden = head(rest, "/rest/lsvdisk")
    last = head(rest, "/rest/openapi.json", f"Content-Length: {len(hidden)}", method="HEAD") + hidden
    with tls_socket(rest) as connection:
        connection.sendall(head(rest, "/rest/lsvdisk/absent") + chunked + largest + last)
        assert statuses(all_that_comes(connection)) == [500, 200, 200, 200]


def test_plain_http_is_told_to_use_https(rest):
    with contextlib.closing(http.client.HTTPConnection(rest.host, rest.port)) as connection:
        connection.request("GET", "/")
        answer = connection.getresponse()
        assert (answer.status, b"https" in answer.read()) == (400, True)


def test_stalled_clients_keep_out_neither_others_nor_hosts(shared, rest):
    def threads():
        return len(os.listdir(f"/proc/{shared.pid}/task"))

    before = threads()
    elsewhere = rest.connect()
    elsewhere.source_address = ("127.0.0.2", 0)
    elsewhere.connect()
    with contextlib.ExitStack() as stalled, contextlib.closing(elsewhere), shared.login() as host:
        for number in range(3 * MAX_CONNECTIONS):
            if number % 4:
                stalled.enter_context(plain_socket(rest))
            else:
                stalled.enter_context(tls_socket(rest)).sendall(b"POST /rest/lsvdisk HTTP/1.1\r\nX-A")
        assert rest.call("lsvdisk", "data")
        assert threads() <= before + MAX_CONNECTIONS + 8
        host.write(0, b"x" * 512)
        assert host.read(0, 1) == b"x" * 512
        # It has waited longest, but its address has no other.
        elsewhere.request("POST", "/rest/lsvdisk", headers={"X-Auth-Token": rest.token})
        assert elsewhere.getresponse().status == 200


def test_a_request_that_trickles_is_refused_and_delays_no_stop(make_node):
    node = make_node(rest="127.0.0.1")
    rest = superuser(node)
    node.config["access"] = {"request_timeout": "2s"}
    with plain_socket(rest), tls_socket(rest):
        node.restart()

    def answer_to_trickle(start):
        with tls_socket(rest) as connection:
            connection.sendall(start)
            connection.settimeout(0.1)
            while True:
                with contextlib.suppress(TimeoutError):
                    return connection.recv(65536)
                connection.sendall(b" ")

    for start in b"POST /rest/auth HTTP/1.1\r\nX-A:", head(rest, "/rest/auth", "Content-Length: 99999"):
        assert statuses(wait_until(lambda start=start: answer_to_trickle(start), "an answer")) == [408]
    with plain_socket(rest) as silent:
        assert all_that_comes(silent) == b""


def test_requests_that_were_sent_ahead_delay_no_stop(make_node):
    node = make_node(rest="127.0.0.1")
    rest = superuser(node)
    with tls_socket(rest) as connection:
        connection.sendall(head(rest, "/rest/top") * 900)  # Each takes a second.
        assert statuses(connection.recv(65536)) == [200]
        node.stop()


def test_a_taken_port_is_named(shared, make_node):
    node = make_node(start=False, rest=shared.config["listen"]["rest"])
    node.spawn()
    assert node.wait_for_exit() == 1
    assert "Address already in use; check listen.rest" in node.log()
