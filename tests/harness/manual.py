"""The manual's pages as data: their blocks, their headings, and the steps that a reader would take."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from harness.system import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
HOST_IQN = "iqn.2026-12.example:db1"
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
PROMPT = re.compile(r"^(\w+)\$ (.*)$", re.MULTILINE)


def blocks(page: Path, language: str) -> list[str]:
    return [textwrap.dedent(body) for _, kind, body in FENCE.findall(page.read_text()) if kind == language]


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def steps(page: Path) -> Iterator[tuple[str, str]]:
    """Each machine with its commands, in order. A page names one as `node2$ ` or `# On node1 and node2:`."""
    for block in blocks(page, "sh"):
        if named := re.match(r"# On (.*):\n", block):
            yield from ((machine, block) for machine in re.split(r", | and ", named[1]))
        else:
            yield from PROMPT.findall(block) or [("node1", block)]


def svcctl_lines(script: str) -> Iterator[list[str]]:
    """The arguments of each svcctl command."""
    for line in re.sub(r"(?m)(^|  )#.*", "", script.replace("\\\n", " ")).splitlines():
        for arguments in re.findall(r"""(?:^|[\s(])svcctl ((?:'[^']*'|"[^"]*"|[^|;&<>()])*)""", line):
            if not line.startswith("tools/"):
                yield shlex.split(arguments)
