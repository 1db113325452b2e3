"""The generated parts of docs/performance.md. Each lies between <!-- NAME --> and <!-- end -->.

A part names its machine by a letter, and the part `machines` explains the letters that are in use.
"""

import re
from string import ascii_uppercase

NEW_MACHINE = "machine ?"  # Stands in a new part, until `with_part` gives it a letter.
_PART = re.compile(r"^<!-- (?!end )([\w-]+) -->\n(.*?)^<!-- end -->", re.MULTILINE | re.DOTALL)
_MENTION = re.compile(r"\bmachine ([A-Z]\b|\?)")
_EXPLANATION = re.compile(r"^- Machine ([A-Z]): (.*)\.$", re.MULTILINE)


def part_names(page: str) -> set[str]:
    return {part[1] for part in _PART.finditer(page)}


def _replace(page: str, name: str, body: str) -> str:
    return _PART.sub(lambda part: f"<!-- {name} -->\n\n{body}\n<!-- end -->" if part[1] == name else part[0], page)


def with_part(page: str, name: str, body: str, machine: str) -> str:
    """The letters are dealt again, in the page's order."""
    machines = dict(_EXPLANATION.findall(page)) | {"?": machine}
    letters: dict[str, str] = {}

    def deal(mention: re.Match[str]) -> str:
        described = machines.get(mention[1], "not recorded")
        if described not in letters:
            letters[described] = ascii_uppercase[len(letters)]
        return f"machine {letters[described]}"

    page = _PART.sub(lambda part: _MENTION.sub(deal, part[0], count=1), _replace(page, name, body))
    return _replace(page, "machines", "".join(f"- Machine {letter}: {each}.\n" for each, letter in letters.items()))
