"""The manual is true: its walks run, its other commands and files parse, and its links lead somewhere."""

import os
import re
import shlex

import pytest

from harness.manual import HOST_IQN, PAGES, PROMPT, anchors, blocks, prose, steps, svcctl_lines
from harness.system import BIN, DIE_WITH_PARENT, GIB, ROOT, output_of, run

DOCS = ROOT / "docs"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def on_loopback(lab, script):
    """The manual's addresses and ports are free in a namespace, and all that it starts ends with that."""
    file = lab / "script"
    file.write_text(f"set -e\nsource {shlex.quote(str(ROOT / 'tests/harness/loopback.sh'))}\n{script}")
    namespaces = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    path = f"PATH={BIN}:{os.environ['PATH']}:/usr/sbin"
    try:
        return output_of(run([*DIE_WITH_PARENT, *namespaces, "env", f"LAB={lab}", path, "bash", file], 300))
    finally:
        for log in lab.rglob("*.log"):
            print(log, log.read_text(errors="replace")[-3000:], sep="\n")


def walk(*pages):
    """All but the host's steps, which need a kernel of its own. System paths lead into the machine's folder."""
    lines = []
    for machine, commands in (step for page in pages for step in steps(page) if step[0] != "db1"):
        moved = re.sub(r"(?<![a-z])/(etc|srv|var)/", r"$MACHINE/\1/", commands)
        lines.append(f"on {machine} {shlex.quote(moved)}\n")
    return "".join(lines)


def test_the_readme_serves_a_vdisk(tmp_path):
    [lab] = [block for block in blocks(ROOT / "README.md", "sh") if "mkvdisk" in block]
    built = f"tools/setup() {{ :; }}; tools/build() {{ mkdir build && ln -s {shlex.quote(str(BIN))} build/bin; }}"
    script = f'cd "$LAB"; PATH=/usr/bin; {built}\n{lab}\ncapacity_at 127.0.0.1 {HOST_IQN}'
    assert f"127.0.0.1 serves {GIB} bytes" in on_loopback(tmp_path, script)


def test_the_quick_start_and_the_daily_tasks(tmp_path):
    script = walk(DOCS / "quickstart.md", DOCS / "tasks.md")
    shown = on_loopback(tmp_path, f"{script}on node1 'svcctl lsvdisk data'; capacity_at 192.0.2.1 {HOST_IQN}")
    assert f"192.0.2.1 serves {GIB} bytes" in shown
    assert re.search(r"^mdisk_grp_name +pool1$", shown, re.MULTILINE)


def test_the_deployment_of_a_pair(tmp_path):
    script = f"start_array\n{walk(DOCS / 'deployment.md')}for n in 1 2; do capacity_at 192.0.2.$n {HOST_IQN}; done"
    shown = on_loopback(tmp_path, script)
    assert re.search(r"^fencing +reservation$", shown, re.MULTILINE)
    assert f"192.0.2.1 serves {GIB} bytes\n192.0.2.2 serves {GIB} bytes" in shown


def verdict(tmp_path, words):
    """svcctl checks a command's form before it looks for a node. Nothing if the form is right."""
    done = run([BIN / "svcctl", "--socket", tmp_path / "no-node", *words])
    return "" if done.returncode == 0 or "no-node" in done.stdout + done.stderr else done.stdout + done.stderr


def test_a_wrong_command_would_be_noticed(tmp_path):
    [good, bad] = svcctl_lines("a$ svcctl lsvdisk -bytes 'a b' | wc    # svcctl x\nx=$(sudo svcctl lsvdisk -byte)")
    assert (good, verdict(tmp_path, good)) == (["lsvdisk", "-bytes", "a b"], "")
    assert "has no option -byte" in verdict(tmp_path, bad)


@each_page
def test_commands_parse(page, tmp_path):
    for block in blocks(page, "sh"):
        output_of(run(["bash", "-n", "-c", PROMPT.sub(r"\2", block)]))
        for words in svcctl_lines(block):
            assert verdict(tmp_path, words) == "", words
        assert [tool for tool in re.findall(r"\btools/[\w/.-]+", block) if not (ROOT / tool).exists()] == []


@each_page
def test_options_in_the_text_exist(page):
    """Such mentions leave out values and objects, so they cannot be parsed whole."""
    forms = re.findall(r"^### (\w+)\n\n```\n(.*)", (DOCS / "commands.md").read_text(), re.MULTILINE)
    everywhere = {"-json", "-delim", "-nohdr", "-bytes", "-filtervalue"}
    options = {name: {*re.findall(r"(?<=[ \[])-\w+", form), *everywhere} for name, form in forms} | {"help": set()}
    for prefix, name, rest in re.findall(r"`(svcctl )?([a-z]+)( [^`]*)?`", prose(page)):
        assert name in options or not prefix, name
        if name in options:
            assert set(re.findall(r"(?<= )-[a-z]+", rest)) <= options[name], name + rest


@each_page
def test_configuration_files_parse(page, tmp_path):
    for block in blocks(page, "toml"):
        # A fragment gets what it takes for granted.
        text = block if "state_dir" in block else f'state_dir = "state"\n{block}'
        if "etcd" in block and "fabric" not in block:
            text = f'fabric.listen = "192.0.2.1"\n{text}'
        (tmp_path / "node.toml").write_text(text)
        output_of(run([BIN / "svcnode", "--config", tmp_path / "node.toml", "--check"]))


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_source_files_that_are_named_exist(page):
    named = re.findall(r"`((?:cache|core|docs|drivers|mgmt|tests|tools|vdisk)/[\w/.*-]+)[` ]", prose(page))
    assert [path for path in named if "NAME" not in path and not any(ROOT.glob(path))] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert {page.name for page in DOCS.glob("*.md")} - listed == set()
