"""A node's metrics, as Prometheus's own parser and linter take them."""

import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from harness.node import Node
from harness.system import PATIENCE_SECONDS, free_port, wait_until

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url: str) -> str:
    with _direct.open(url, timeout=PATIENCE_SECONDS) as response:
        return str(response.read().decode())


def listen_for_scrapes(node: Node) -> str:
    """From the node's next start. Returns ADDRESS:PORT."""
    return str(node.config["listen"].setdefault("metrics", f"127.0.0.1:{free_port()}"))


class Scrape:
    """Over HTTP if the node listens for that, or else from svcctl."""

    def __init__(self, node: Node) -> None:
        address = node.config["listen"].get("metrics")
        self.text = fetch(f"http://{address}/metrics") if address else node.svcctl("metrics")
        families = text_string_to_metric_families(self.text)  # type: ignore[no-untyped-call]
        self.samples = [sample for family in families for sample in family.samples]
        self.names = {sample.name for sample in self.samples}

    def values(self, name: str, **labels: str) -> list[float]:
        """Of the series of svcnode_NAME that have these labels."""
        wanted = f"svcnode_{name}"
        return [each.value for each in self.samples if each.name == wanted and labels.items() <= each.labels.items()]

    def value(self, name: str, **labels: str) -> float:
        (value,) = self.values(name, **labels)
        return value

    def lint(self) -> "Scrape":
        command = ["promtool", "check", "metrics"]
        done = subprocess.run(command, input=self.text, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout + done.stderr) == (0, ""), done.stdout + done.stderr
        series = [(sample.name, *sorted(sample.labels.items())) for sample in self.samples]
        assert len(set(series)) == len(series), "a series is there twice"
        return self


def wait_for_metric(node: Node, name: str, *values: float, **labels: str) -> Scrape:
    """Until its series have just these values, in any order."""

    def scrape() -> Scrape | None:
        page = Scrape(node)
        return page if sorted(page.values(name, **labels)) == sorted(values) else None

    return wait_until(scrape, f"{name} {labels} to be {values}")
