"""A client of a node's REST interface, which verifies the node's certificate."""

import http.client
import json
import ssl
import urllib.parse
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.node import Node
from harness.system import PATIENCE_SECONDS

PASSWORD = "correct horse 100%41"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Rest:
    """For a running node that was made with `rest=`. Each request has a connection of its own, from `source`."""

    def __init__(self, node: Node, source: str = "127.0.0.1") -> None:
        self.host, _, port = node.config["listen"]["rest"].rpartition(":")
        self.port = int(port)
        self.url = f"https://{self.host}:{port}"
        self.source = source
        self.certificate = node.svcctl("exportsystemcert")
        self.tls = ssl.create_default_context(cadata=self.certificate)
        self.token = ""

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(
            self.host, self.port, timeout=PATIENCE_SECONDS, source_address=(self.source, 0), context=self.tls
        )

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> Answer:
        connection = self.connect()
        try:
            connection.request(method, path, body, {"X-Auth-Token": self.token, **(headers or {})})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def try_login(self, user: str = "superuser", password: str = PASSWORD) -> Answer:
        return self.request("POST", "/rest/auth", headers={"X-Auth-Username": user, "X-Auth-Password": password})

    def login(self, user: str = "superuser", password: str = PASSWORD) -> "Rest":
        answer = self.try_login(user, password)
        assert answer.status == 200, answer
        self.token = answer.json["token"]
        return self

    def try_call(self, command: str, /, *arguments: str, **options: Any) -> Answer:
        path = "/".join(urllib.parse.quote(word, safe="") for word in (command, *arguments))
        return self.request("POST", f"/rest/{path}", json.dumps(options or None).encode())

    def call(self, command: str, /, *arguments: str, **options: Any) -> Any:
        """The answer to a command that must succeed."""
        answer = self.try_call(command, *arguments, **options)
        assert answer.status == 200, answer
        return answer.json

    def refusal(self, command: str, /, *arguments: str, **options: Any) -> str:
        """The reason given for a command that must be refused."""
        answer = self.try_call(command, *arguments, **options)
        assert answer.status == 500, answer
        return str(answer.json)


def superuser(node: Node) -> Rest:
    """Gives `superuser` the password PASSWORD, and logs in."""
    node.svcctl("chuser -password", PASSWORD, "superuser")
    return Rest(node).login()
