import io
import sys
from types import SimpleNamespace

import pytest

from leapnet import _progress
from leapnet._progress import Progress


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(_progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def run(clock, setting, seconds, **options):
    """Do one step a second."""
    with Progress(setting, seconds, **options) as progress:
        for step in range(options.get("done", 0), seconds):
            clock.now += 1
            progress.update(step + 1, "sampling")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_a_few_plain_lines_with_an_estimate(clock, capsys):
    run(clock, "auto", 3600)
    text = capsys.readouterr().err
    lines = text.splitlines()
    assert 5 < len(lines) < 15 and "\r" not in text
    assert "30 of 3,600 sweeps (1%), 59:30 left, ends about" in lines[0]
    assert lines[-1].endswith("(100%), took 1:00:00")


def test_the_estimate_allows_for_a_resume_and_for_what_the_caller_knows(clock, capsys):
    run(clock, "auto", 1100, done=1000)
    assert "01:10 left" in capsys.readouterr().err.splitlines()[0]
    with Progress(True, 100) as progress:
        progress.update(1, "warm-up", 10, "at least")
    assert "at least 00:10 left" in capsys.readouterr().err.splitlines()[0]


@pytest.mark.parametrize(("setting", "seconds"), [("auto", 20), (False, 3600)])
def test_silence(clock, capsys, setting, seconds):
    run(clock, setting, seconds)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_a_bar(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    run(clock, "auto", 10)
    text = sys.stderr.getvalue()
    assert "\r" in text and "5/10 sweeps, 00:05 left" in text and "100%|" in text


def test_a_closed_log_does_not_end_the_run(clock, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    sys.stderr.close()
    run(clock, True, 100)
    assert clock.now == 100
