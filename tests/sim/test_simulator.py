"""The simulator's seeds and scripts pass, and each planted bug makes one of the same seeds fail."""

import pytest

from harness.system import BIN, run

SEEDS = 300
REMOTE_SEEDS = 150
SECONDS = 900


def simulate(program, *options):
    return run([BIN / program, "--seeds", SEEDS, *options], SECONDS)


@pytest.mark.parametrize("script", ["random", "all"])
def test_no_seed_breaks_an_invariant(script):
    done = simulate("svcsim", "--script", script)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_mix_of_layers_breaks_an_invariant_and_every_case_happens():
    done = simulate("svcsim", "--script", "layers", "--cover", "layers")
    assert done.returncode == 0, done.stdout + done.stderr


def test_remote_copy_keeps_its_promise_and_every_case_happens():
    done = simulate("svcsim", "--script", "remote", "--cover", "remote copy", "--seeds", REMOTE_SEEDS)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("bug", "script", "verdicts"),
    [
        ("early_ack", "random", ["unsafe"]),
        ("stale_destage", "random", ["stale data", "not stable", "unsafe"]),
        ("no_fence", "random", ["two writers", "older over newer", "late write"]),
        ("lost_refund", "random", ["leak", "no progress", "no service"]),
        ("no_lease", "random", ["stale data", "stale reservation", "two writers", "unsafe"]),
        ("no_promise", "layers", ["stranded", "needless lack of space"]),
        ("old_pages", "layers", ["stale data"]),
        ("stale_copy", "layers", ["stale data", "foreign data"]),
        ("deaf_move", "layers", ["stale data", "foreign data", "not stable"]),
        ("stale_chunk", "remote", ["broken promise", "sides differ"]),
        ("hasty_round", "remote", ["broken promise", "sides differ"]),
        ("torn_image", "remote", ["broken promise", "stale data"]),
    ],
)
def test_a_planted_bug_is_caught(bug, script, verdicts):
    done = simulate(f"svcsim_{bug}", "--script", script, "--failures", 1, "--replay", 0)
    assert any(f": {verdict}: " in done.stdout for verdict in verdicts), done.stdout + done.stderr
    assert done.returncode == 1
