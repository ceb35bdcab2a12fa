"""Console output."""

from grader.cli import console


def test_non_terminal_progress_prints_at_intervals(monkeypatch, capsys):
    for interval_seconds in 3600, 0:
        monkeypatch.setattr(console, "PROGRESS_INTERVAL_SECONDS", interval_seconds)
        with console.track_progress("Grading", 2000) as advance:
            advance(1000)
            advance(500)
    assert capsys.readouterr() == ("", "Grading: 1,000 of 2,000\nGrading: 1,500 of 2,000\n")
