import contextlib
import re

import pytest

from cli import demo
from cli.main import main
from sandbox.api import NODES


@pytest.fixture(autouse=True)
def on_the_shared_plane(plane, monkeypatch):
    monkeypatch.setattr(demo, "Plane", lambda: contextlib.nullcontext(plane))
    monkeypatch.setattr("ebbtide.logs.configure", lambda settings: None)


def test_the_demo_shrinks_the_cluster_and_grows_it_again(capsys):
    assert main(["demo"]) == 0

    shown = capsys.readouterr().out
    before, night, morning = map(int, re.search(r"Nodes: (\d+) before, (\d+) after .*, (\d+) after", shown).groups())
    assert night < morning < before
    assert len(re.findall(r"^  \w+-\d+ +deleted ", shown, re.MULTILINE)) == before - night
    assert "Flower: http://127.0.0.1:" in shown


def test_a_violation_fails_the_demo(monkeypatch, capsys):
    def misbehave(screen, world, installation):
        world.api.delete(f"{NODES}/east-0")
        world.until(lambda: world.referee.violations, "the referee")

    monkeypatch.setattr(demo.tour, "build", lambda world: world.group("east", 1))
    monkeypatch.setattr(demo, "_perform", misbehave)

    assert main(["demo"]) == 1
    assert "the Node east-0 was deleted while its instance was running" in capsys.readouterr().err
