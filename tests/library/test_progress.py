import pytest

from triptych.library import progress

LINES = ("Downloading a: 1 of 20 MB", "Downloading a: 12 of 20 MB", "Loading a", "")


@pytest.mark.parametrize("watched", [False, True])
def test_a_log_gets_a_line_for_each_stage_and_a_terminal_one_that_is_redrawn(watched, monkeypatch, capsys):
    monkeypatch.setattr(progress, "is_watched", lambda: watched)
    for line in LINES:
        progress._draw(line)
    shown = capsys.readouterr().err
    assert [each.strip() for each in shown.split("\r")[1:-1]] == list(LINES) * watched
    assert ("\n" not in shown) if watched else shown == f"{LINES[0]}\n{LINES[2]}\n"
