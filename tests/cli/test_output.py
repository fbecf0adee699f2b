from hasi.cli.output import progress_bar
from tests.report.pages import HOSTILE, SHOWN


def test_a_name_in_a_progress_bar_stays_text(capsys, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    with progress_bar() as progress:
        progress(HOSTILE, 1, 2)
    assert SHOWN in capsys.readouterr().err


def test_a_log_gets_a_line_of_progress_each_minute(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("hasi.cli.output.monotonic", iter(range(0, 1000, 25)).__next__)
    with progress_bar() as progress:
        for done in range(7):
            progress("Attacking", done, 7)
    assert capsys.readouterr().err == "Attacking (2/7)\nAttacking (5/7)\n"
