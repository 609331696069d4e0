"""`ebbtide history`: what was deleted, evicted, added and replaced, and what operators did."""

import argparse
import dataclasses

from cli import money, output
from cli.operators import options, times, views
from cli.operators.opening import open_database
from cli.operators.options import name_of
from cli.output import Cell, Screen
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import history
from models.history import Entry, Filter
from models.node_requests import Selection

_TABLE_ROWS = 100
_OPTIONAL = ("node", "group", "pod", "by", "replacement", "target")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--node", type=name_of("node"), metavar="NAME", help="entries about this node")
    add("--group", type=options.words, metavar="ID", help="entries about this node group")
    about_pod = "its evictions and scale-ups, and the eviction of the pod that it replaced; a final * matches any rest"
    add("--pod", type=_pod, metavar="[NAMESPACE/]NAME", help=about_pod)
    add(
        "-n", "--namespace", type=name_of("namespace"), metavar="NAME", help="the same, for all the pods of a namespace"
    )
    add("--state", type=_states, action="extend", default=[], metavar="STATE", help="repeats, or a list with commas")
    add("--since", type=times.moment, metavar="TIME", help="an age (12h, 30d), a UTC date, or a time with its zone")
    add("--until", type=times.moment, metavar="TIME", help="likewise; a date means the start of that day")
    latest = f"the latest N; 0 is all (default: {_TABLE_ROWS} in a table, else all)"
    add("--limit", type=_limit, metavar="N", help=latest)
    options.add_output(parser, "csv")


def _pod(text: str) -> tuple[str, str]:
    text = name_of("pod")(text)
    namespace, slash, name = text.rpartition("/")
    if not name or (slash and not namespace) or "/" in namespace or "*" in namespace + name[:-1] or text == "*":
        raise argparse.ArgumentTypeError("expected NAME or NAMESPACE/NAME, where the name may end in *")
    return namespace, name


def _states(text: str) -> list[str]:
    states = [state.strip().lower() for state in text.split(",")]
    if not set(states) <= set(history.STATES):
        raise argparse.ArgumentTypeError(f"expected some of {', '.join(history.STATES)}")
    return states


def _limit(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError("expected a whole number below a billion")
    return int(text)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    limit = _TABLE_ROWS if arguments.limit is None and arguments.output == "table" else arguments.limit
    with open_database(settings) as database, database.read() as tx:
        wanted = _filter(arguments, tx.now)
        entries = history.entries(tx, dataclasses.replace(wanted, limit=limit + 1 if limit else None))
    if limit and len(entries) > limit:
        entries = entries[-limit:]
        output.warn(f"only the latest {limit} are shown; narrow the search, or give --limit=0")
    if arguments.output == "json":
        output.write_json({"history": [_as_json(entry) for entry in entries]})
    elif arguments.output == "csv":
        output.write_csv(Entry._fields, (list(_as_json(entry).values()) for entry in entries))
    else:
        _show(entries, wanted)
    return 0


def _filter(arguments: argparse.Namespace, now: float) -> Filter:
    since, until = (each.at(now) if each else None for each in (arguments.since, arguments.until))
    if since is not None and until is not None and since >= until:
        raise EbbtideError(f"--since ({times.stamp(since)}) must be earlier than --until ({times.stamp(until)})")
    namespace, pod = arguments.pod or ("", "")
    if namespace and arguments.namespace not in (None, namespace):
        raise EbbtideError(f"--pod names the namespace {namespace}, and --namespace names {arguments.namespace}")
    namespace = namespace or arguments.namespace or ""
    return Filter(arguments.node or "", arguments.group or "", pod, namespace, tuple(arguments.state), since, until)


def _as_json(entry: Entry) -> dict[str, object]:
    fields = entry._asdict()
    return fields | {"time": times.exact(entry.time)} | {name: fields[name] or None for name in _OPTIONAL}


def _show(entries: list[Entry], wanted: Filter) -> None:
    screen = Screen()
    if not entries:
        screen.line("Nothing on record matches.")
        if "-" in wanted.pod and not wanted.pod.endswith("*"):
            screen.line(f"For the other pods of its workload, try --pod '{wanted.pod.rpartition('-')[0]}-*'.")
    screen.table(["time", "what", "state", "node", "group", "why"], map(_row, entries))


def _row(entry: Entry) -> list[Cell]:
    what, why = f"{entry.kind} {entry.id}", entry.detail
    if entry.kind == "operator":
        what, why = entry.reason, f"by {entry.by}" + (f": {why}" if why else "")
        why = f"{Selection.parse(entry.target).title}, {why}" if entry.target else why
    elif entry.kind == "eviction":
        what, why = "eviction", f"{entry.reason}: {why}"
    if entry.kind == "replacement":
        why = f"{entry.reason}: {why}"
    elif entry.node_replacement:
        why = f"in replacement {entry.node_replacement}, {why}"
    if entry.pod:
        what += f" {'of' if entry.kind == 'eviction' else 'for'} {entry.pod}"
    state = views.state(entry)
    why += f"; replaced by {entry.replacement}" if entry.replacement else ""
    if entry.hourly_price is not None:
        why += f"; {'each costs' if entry.kind == 'scale-up' else 'price'} {money.an_hour(entry.hourly_price)}"
    why += f" -> {entry.outcome}" if entry.outcome else ""
    return [times.stamp(entry.time), what, state, entry.node or "-", entry.group or "-", why]
