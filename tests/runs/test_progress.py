import re
from dataclasses import replace

from interp.progress import progress
from interp.run import open_run
from tests.runs.passes import STATEMENTS


def test_the_time_left_is_known_before_a_batch_finishes(config, passes, monkeypatch):
    """Here a second passes for each token that the model computes."""
    said = []
    with open_run(replace(config, max_new_tokens=100, cue=" So")) as run:
        judged = run.judgments(STATEMENTS[:8]).load()
        monkeypatch.setattr("interp.progress.monotonic", lambda: sum(passes))
        monkeypatch.setattr("interp.progress.notice", lambda line: said.append((sum(passes), line)))
        passes.clear()
        run.trials(judged)
    total = sum(passes)
    early = [(now, line) for now, line in said if now < 0.8 * total]
    assert len(early) > 5
    for now, line in early:
        minutes, seconds = re.fullmatch(r"Trials: \d/8, about 0:(\d\d):(\d\d) left", line).groups()
        assert 1 / 2 < (60 * int(minutes) + int(seconds)) / (total - now) < 2


def test_a_terminal_gets_one_bar(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress("Outer", 4) as outer, progress("Inner", 2) as inner:
        inner(2)
        outer(1)
    shown = capsys.readouterr()
    assert re.search(r"Outer.*1/4.*about 0:\d\d:\d\d left", shown.err)
    assert "Inner" not in shown.err
    assert not shown.out
