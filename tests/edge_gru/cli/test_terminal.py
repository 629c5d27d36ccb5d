import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

import edge_gru
from front_door import cli

pty = pytest.importorskip("pty")
pytestmark = pytest.mark.usefixtures("here")


def on_terminal(*words, answers=()):
    """The exit status, stdout and all that the terminal showed. Each answer is typed at a prompt."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "edge_gru", *words]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, text=True) as process:
        os.close(theirs)
        shown, typed = b"", 0
        try:
            while select.select([ours], [], [], 300)[0] and (more := os.read(ours, 4096)):
                shown += more
                if shown.count(b"Answer:") > typed:
                    os.write(ours, answers[typed].encode())
                    typed += 1
        except OSError:  # how Linux says that the other end has closed
            pass
        finally:
            os.close(ours)
        return process.wait(300), process.stdout.read(), shown.decode()


def test_a_bare_state_dict_is_asked_about_its_steps_and_its_layout():
    answers = ["99\n", "1\n", "2\n"]
    status, _, shown = on_terminal("export", "classifier.pth", "-o", "m.egru", answers=answers)
    assert status == 0
    assert shown.count("Which steps does forward() run?") == 1
    read = edge_gru.load("m.egru").record["read"]
    assert (read["layers"], read["layout"]) == ("gru,last,fc", "time-first")


def test_ending_the_input_at_the_question_writes_nothing():
    status, _, shown = on_terminal("export", "classifier.pth", "-o", "m.egru", answers=["\x04"])
    assert (status, Path("m.egru").exists()) == (130, False)
    assert "Traceback" not in shown


def test_progress_shows_on_a_terminal_only():
    check = "check", "series.egru", "--data", "series.npz"
    status, results, shown = on_terminal(*check)
    assert status == 0
    assert "Comparing" in shown
    assert "100%" in shown
    piped = cli(*check)
    assert (piped.stdout, piped.stderr) == (results, "")
