import csv
import io
import json
import sys

import pytest

from cli.output import Screen, Styled, write_csv, write_json

HOSTILE = "[bold]x[/] :smile: \x1b[2J\x9b\u202e\nend"


class Output(io.TextIOWrapper):
    terminal = False

    def isatty(self):
        return self.terminal

    def text(self):
        self.flush()
        return self.buffer.getvalue().decode(self.encoding)


@pytest.fixture
def stdout(monkeypatch):
    def install(encoding="utf-8", terminal=False):
        stream = Output(io.BytesIO(), encoding=encoding)
        stream.terminal = terminal
        monkeypatch.setattr(sys, "stdout", stream)
        monkeypatch.setenv("COLUMNS", "50")
        monkeypatch.setenv("NO_COLOR", "1")
        monkeypatch.delenv("FORCE_COLOR", raising=False)
        return stream

    return install


def test_columns_line_up_with_numbers_to_the_right(stdout):
    out = stdout()
    Screen().table(["node", "pods", "why"], [["a", 5, "idle"], [Styled("longer", "red"), 12, ""]])
    assert out.text() == "NODE    PODS  WHY\na          5  idle\nlonger    12\n"


def test_cluster_text_is_neither_markup_nor_a_control_sequence(stdout):
    out = stdout()
    Screen().table([], [[HOSTILE]])
    assert out.text() == "[bold]x[/] :smile: \\x1b[2J\\x9b\\u202e\\nend\n"


def test_a_piped_row_is_one_whole_line(stdout):
    out = stdout()
    Screen().table([], [["n" * 253, "word " * 40 + "end"]])
    assert out.text() == f"{'n' * 253}  {'word ' * 40}end\n"


def test_a_terminal_wraps_the_last_column_between_words(stdout):
    out = stdout(terminal=True)
    Screen().table([], [["node", f"{'word ' * 8}a-long-pod-name stays"]])
    assert out.text() == f"node  {'word ' * 7}word\n      a-long-pod-name stays\n"


def test_an_ascii_terminal_gets_ascii(stdout):
    out = stdout("ascii")
    screen = Screen()
    screen.line("café ", screen.bar(0.3), " ", screen.bar(1.5))
    assert out.text() == "caf\\xe9 ###.......  30% ########## 150%\n"


@pytest.mark.parametrize("terminal", [False, True])
def test_json_keeps_the_exact_text(stdout, terminal):
    out = stdout("ascii", terminal)
    write_json({"name": HOSTILE})
    data = out.buffer.getvalue()
    assert json.loads(data) == {"name": HOSTILE}
    assert data.isascii() == terminal


def test_csv_cells_are_never_formulas(stdout):
    out = stdout()
    write_csv(["a"] * 7, [["=1+1", " @x", "-2", -2, 'say "hi", twice', None, "\t=1"]])
    rows = list(csv.reader(io.StringIO(out.text())))
    assert rows[1] == ["'=1+1", "' @x", "'-2", "-2", 'say "hi", twice', "", "\\t=1"]
