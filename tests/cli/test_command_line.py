import importlib
import os

import pytest

from cli.command_line import Parser, UsageError, parse, split_command
from cli.dispatch import COMMANDS
from ebbtide.settings import Settings


@pytest.fixture
def read(monkeypatch):
    monkeypatch.setattr(os, "environ", {})

    def read(line):
        command, others = split_command(line.split())
        parser = Parser(set(), prog=command)
        importlib.import_module(COMMANDS[command][0]).add_arguments(parser)
        arguments, reading = parse(parser, others)
        return vars(arguments), reading.settings

    return read


@pytest.mark.parametrize(
    ("line", "options", "settings"),
    [
        (
            "-v 4 --dry-run plan -ojson --scan_interval 3s",
            {"output": "json"},
            {"v": 4, "dry_run": True, "scan_interval": 3},
        ),
        ("--namespace plan plan --from - --from=a", {"dumps": ["-", "a"]}, {"namespace": "plan"}),
        ("explain --dry-run n1", {"name": "n1"}, {"dry_run": True}),
        ("explain -- --dry-run", {"name": "--dry-run"}, {}),
        ("history --namespace shop", {"namespace": "shop"}, {}),
        ("--namespace shop history", {"namespace": "shop"}, {}),
        (
            "history -n namespace/shop --node node/a --pod pod/b",
            {"namespace": "shop", "node": "a", "pod": ("", "b")},
            {},
        ),
        (
            "db --state-dir x prune --before 9d --by ada -v2",
            {"action": "prune", "by": "ada"},
            {"state_dir": "x", "v": 2},
        ),
    ],
)
def test_options_and_settings_mix_in_any_order(read, line, options, settings):
    found_options, found_settings = read(line)
    assert {name: found_options[name] for name in options} == options
    assert found_settings == Settings(**settings)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("db prune --befor 9d", "unknown flag --befor; did you mean --before?"),
        ("db prune", "required: --before; see `db prune --help`"),
        ("db upgrade --before 9d", "unknown flag --before"),
        ("plan --growth", "unknown flag --growth"),
        ("plan --namespace", "--namespace needs a value"),
        ("plan --dry-run False", "'--dry-run False' is ambiguous"),
        ("plan --regional", "--regional is refused"),
    ],
)
def test_a_mistake_is_a_usage_error(read, line, message):
    with pytest.raises(UsageError) as caught:
        read(line)
    assert message in str(caught.value)
