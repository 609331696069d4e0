"""From a command line to the command that it names.

A command is a module or an object with ``add_arguments(parser)`` and ``run(arguments, settings) -> int``. It is
imported only when chosen, so that ``ebbtide plan`` does not load Celery, SQL or the Kubernetes client.
``arguments.given`` names the settings that a flag or a variable set.
"""

import difflib
import logging
import pkgutil
import sys

from cli.command_line import Parser, UsageError, parse, split_command, unknown_flag
from ebbtide import logs
from ebbtide.errors import EbbtideError
from ebbtide.settings import reference
from ebbtide.settings.locations import redacted

# Command: where it is, and its line in --help.
COMMANDS = {
    "plan": ("cli.plan", "Show which nodes could go and what keeps the rest, changing nothing"),
    "explain": ("cli.explain", "Say why a node stays, or why a pending pod gets no node"),
    "run": ("cli.run", "Run the whole autoscaler: beat, the loop and the workers"),
    "worker": ("cli.worker", "Run the loop, or one action worker"),
    "beat": ("cli.beat", "Run the timer that starts the loop and the sweeper"),
    "flower": ("cli.flower", "Run Flower, a web view of the workers' tasks"),
    "status": ("cli.operators.status", "Show the last loop, the groups, work in flight and recent failures"),
    "history": ("cli.operators.history", "List deletions, evictions, scale-ups, replacements and operators' actions"),
    "show": ("cli.operators.show", "Show a deletion's or a replacement's timeline, with evictions and failures"),
    "savings": ("cli.operators.savings", "Add up the node-hours and money saved, by group and reason"),
    "pause": ("cli.operators.steering:PAUSE", "Stop evicting pods and deleting nodes"),
    "resume": ("cli.operators.steering:RESUME", "Lift a pause"),
    "cancel": ("cli.operators.removing:CANCEL", "Stop removing or replacing nodes, unless the cloud has been told"),
    "remove": ("cli.operators.removing:REMOVE", "Remove or replace nodes at any utilization, with all other checks"),
    "resolve": ("cli.operators.steering:RESOLVE", "Say what became of a stuck deletion's instance"),
    "doctor": ("cli.operators.doctor", "Check the set-up, and that nothing else scales the nodes"),
    "stand-down": ("cli.operators.stand_down", "End open work and remove ebbtide's taints, before an uninstall"),
    "db": ("cli.db", "Upgrade or prune the database"),
    "demo": ("cli.demo", "Watch ebbtide cut the bill of a throwaway cluster on this machine"),
}
FAILED, MISUSED = 1, 2
_SETTINGS_HINT = (
    "Every command also takes the settings, as flags or EBBTIDE_* variables: see `ebbtide --help-settings`."
)

log = logging.getLogger(__name__)


def run(words: list[str]) -> int:
    """The exit status."""
    try:
        status = _dispatch(words)
        sys.stdout.flush()
    except EbbtideError as error:
        print(f"ebbtide: {logs.one_line(str(error))}", file=sys.stderr)
        return MISUSED if isinstance(error, UsageError) else FAILED
    return status


def _dispatch(words: list[str]) -> int:
    _hide_passwords()
    if "--help-settings" in words:
        print(reference.as_text())
        return 0
    command, others = split_command(words)
    if command not in COMMANDS:
        return _without_command(command)
    where, summary = COMMANDS[command]
    module = pkgutil.resolve_name(where)
    parser = Parser(set(), prog=f"ebbtide {command}", description=f"{summary}.", epilog=_SETTINGS_HINT)
    module.add_arguments(parser)
    arguments, reading = parse(parser, others)
    arguments.given = reading.given
    logs.configure(reading.settings)
    for note in reading.notes:
        log.info("%s", note)
    status: int = module.run(arguments, reading.settings)
    return status


def _without_command(word: str | None) -> int:
    if word is None:
        print(_overview(), file=sys.stderr)
        return MISUSED
    if word in ("-h", "--help", "help"):
        print(_overview())
    elif word == "--version":
        from importlib.metadata import version

        print(f"ebbtide {version('ebbtide')}")
    elif word.startswith("-"):
        raise UsageError(f"{unknown_flag(word, ['--help', '--version'])} (a command's options follow its name)")
    else:
        close = difflib.get_close_matches(word[:100], COMMANDS, n=1)
        hint = f"did you mean {close[0]}?" if close else "see `ebbtide --help`"
        raise UsageError(f"unknown command {word[:100]!r}; {hint}")
    return 0


def _overview() -> str:
    commands = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: ebbtide COMMAND [options] [settings]\n\n"
        "A Kubernetes node autoscaler that survives crashes and says why every node stays or goes.\n\n"
        f"commands:\n{commands}\n\n"
        f"`ebbtide COMMAND --help` shows a command's options, and `ebbtide --version` the version.\n{_SETTINGS_HINT}"
    )


def _hide_passwords() -> None:
    """Take the password of a URL that was given as a flag out of the process list."""
    if (shown := [redacted(word) for word in sys.argv[1:]]) != sys.argv[1:]:
        from setproctitle import setproctitle

        setproctitle(" ".join(["ebbtide", *shown]))
