"""tools/bench's own workings, on made-up figures. Nothing here measures."""

import io
import json
import os
import pty
import signal
import subprocess
from itertools import product
from pathlib import Path

import pytest

from bench import figures, page, sweep_cases
from bench.load import Plan, Series
from bench.peers import parse_peers
from bench.progress import Progress
from bench.report import Row, Target
from bench.results import Result, ResultsFile
from bench.runner import run_cases
from harness.system import DIE_WITH_PARENT, ROOT, run, wait_until

URL = "iscsi://127.0.0.1:1/iqn.2026-12.test:nobody/0"


def steady(plan):
    """Always 6 to 2."""
    samples = plan.alternate("IOPS", lambda: {"ours": 6.0}, lambda: {"theirs": 2.0})
    return [Row("IOPS", samples.pop("ours"), samples, Target(least=4), "theirs")]


def broken(plan):
    return plan.alternate("IOPS", lambda: {"ours": 6.0}, lambda: 1 / 0)


def bench(*words):
    return run(["env", "SVC_BIN=/nonexistent", ROOT / "tools/bench", *words])


@pytest.fixture
def file(tmp_path):
    return ResultsFile(tmp_path / "results.json")


def test_a_failing_case_keeps_its_samples_and_loses_no_other(file):
    run_cases({"a": steady, "b": steady}, Plan(1, 1), file.add)
    run_cases(
        {"b": broken, "c": lambda _: [Row("empty", [])], "d": steady}, Plan(2, 1), ResultsFile.read(file.path).add
    )
    saved = ResultsFile.read(file.path)
    assert {name: result.rounds for name, result in saved.cases.items()} == {"a": 1, "b": 1, "d": 2}
    assert saved.cases["d"].rows == [Row("IOPS", [6, 6], {"theirs": [2, 2]}, Target(least=4), "theirs")]
    assert list(saved.unfinished) == ["b", "c"]
    assert saved.unfinished["b"].series == [Series("IOPS", {"ours": [6]})]
    assert "ZeroDivisionError" in saved.unfinished["b"].error


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_ends_the_run_even_if_the_clean_up_fails(file, how, request):
    previous = signal.signal(how, signal.SIG_DFL)  # A background job ignores SIGINT.
    request.addfinalizer(lambda: signal.signal(how, previous))

    def interrupted(plan):
        try:
            plan.alternate("IOPS", lambda: {"ours": 6.0}, lambda: signal.raise_signal(how))
        finally:
            raise OSError("in the clean-up")

    with pytest.raises(KeyboardInterrupt):
        run_cases({"a": steady, "b": interrupted, "c": steady}, Plan(1, 1), file.add)
    saved = json.loads(file.path.read_text())
    assert list(saved["cases"]) == ["a"]
    assert saved["unfinished"]["b"]["error"] == "interrupted"
    assert saved["unfinished"]["b"]["series"][0]["samples"] == {"ours": [6]}


def test_a_log_gets_whole_lines(file):
    log = io.StringIO()
    run_cases({"a": steady}, Plan(2, 1, progress=Progress(log)), file.add)
    assert [line.split(maxsplit=1)[1] for line in log.getvalue().splitlines()] == [
        "[1/1] a: Always 6 to 2.",
        "[1/1] a: IOPS, round 1/2:  ours 6  theirs 2",
        "[1/1] a: IOPS, round 2/2:  ours 6  theirs 2",
    ]


def test_a_terminal_gets_each_run_on_one_line(file, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, device = pty.openpty()
    with open(screen, "rb") as shown, open(device, "w") as terminal:
        run_cases({"a": steady}, Plan(2, 1, progress=Progress(terminal)), file.add)
        print(file=terminal, flush=True)
        assert shown.readline().endswith(b"Always 6 to 2.\r\n")
        rest = shown.readline()
    assert b"round 2/2, run 2/2  ours 6\r" in rest
    assert rest.endswith(b"\x1b[K\r\n")


def test_a_polling_peer_runs_only_in_its_turn_and_is_left_running(file):
    def expect_stopped(stopped):
        stat = Path(f"/proc/{process.pid}/stat")
        wait_until(lambda: (") T " in stat.read_text()) == stopped, f"stopped to be {stopped}")

    def case(plan):
        expect_stopped(True)
        with plan.peers["other"].running():
            expect_stopped(False)
        expect_stopped(True)
        raise OSError("at the very end")

    with subprocess.Popen([*DIE_WITH_PARENT, "cat"], stdin=subprocess.PIPE) as process:
        try:
            run_cases({"a": case}, Plan(1, 1, parse_peers([f"other={URL}"], [f"other={process.pid}"])), file.add)
            expect_stopped(False)
        finally:
            process.kill()
    assert "at the very end" in file.unfinished["a"].error


@pytest.mark.parametrize(
    ("urls", "pids", "reason"),
    [
        ([URL], [], "plain name"),
        ([f"tgt={URL}"], [], "is taken"),
        ([f"a={URL}", f"a={URL}"], [], "is taken"),
        (["a=limit"], [], "is not iscsi://"),
        ([f"a={URL}"], ["b=2"], "no --peer is named b"),
        ([f"a={URL}"], ["a=-1"], "not a target's"),
        ([f"a={URL}"], [f"a={os.getpid()}"], "not a target's"),
        ([f"a={URL}"], ["a=99999999"], "cannot signal"),
    ],
)
def test_bad_peers_are_refused(urls, pids, reason):
    with pytest.raises(ValueError, match=reason):
        parse_peers(urls, pids)


def test_each_table_keeps_its_machine_and_unused_machines_go():
    text = "".join(f"On machine Z.\n<!-- {name} -->\n<!-- end -->\n" for name in ("machines", "one", "two"))
    table = f"| {page.NEW_MACHINE} | {{}} |\n"
    text = page.with_part(text, "two", table.format(2), "old")
    text = page.with_part(text, "one", table.format(1), "new")
    assert "- Machine A: new.\n- Machine B: old.\n" in text
    assert "| machine A | 1 |" in text and "| machine B | 2 |" in text
    text = page.with_part(text, "two", table.format(3), "new")
    assert "| machine A | 3 |" in text and "old" not in text
    assert text.count("On machine Z.") == 3


def test_tables_are_redrawn_from_a_file_with_no_programs(file):
    file.add("idle", Result.of(Plan(1, 1), steady(Plan(1, 1))))
    done = bench("--redraw", "--json", file.path)
    assert "| IOPS | 6 | 2 (3.00) | ≥ 4 times theirs | **no** |" in done.stdout
    assert (done.returncode, done.stderr) == (1, "missed idle: IOPS\n")


def test_a_file_that_holds_something_else_is_left_alone(file):
    file.path.write_text("[]")
    done = bench("idle", "--json", file.path)
    assert done.returncode == 2 and "does not hold results" in done.stderr
    assert file.path.read_text() == "[]"


def test_the_figures_name_every_target_and_are_the_same_each_time(tmp_path):
    points = product(sweep_cases.DIRECTIONS, sweep_cases.SIZES, (sweep_cases.QUEUED, sweep_cases.SERIAL))
    rows = [Row(sweep_cases.row_name(*point), [10, 20], {"tgt": [30, 40], "Other": [50, 60]}) for point in points]
    first, second = (
        [svg.read_text() for svg in figures.draw(Result.of(Plan(2, 1), rows), tmp_path / name).values()]
        for name in ("first.json", "second.json")
    )
    assert len(first) == 3 and first == second
    assert all(f">{name}</text>" in svg for svg in first for name in ("svcnode", "tgt", "Other"))
