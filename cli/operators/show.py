"""`ebbtide show`: one deletion from beginning to end, with its evictions, cloud calls and failures."""

import argparse
from collections.abc import Iterator

from cli import output
from cli.operators import options, views
from cli.operators.opening import open_database
from cli.operators.times import exact, span, stamp
from cli.output import Cell, Screen, Styled, counted
from ebbtide.settings import Settings
from models import deletions, timeline
from models.states import EvictionState
from models.tables import Eviction
from models.timeline import Timeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("deletion", type=options.words, metavar="ID|NODE", help="a deletion, or a node for its latest")
    options.add_output(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    with open_database(settings) as database, database.read() as tx:
        found = timeline.read(tx, timeline.find(tx, arguments.deletion))
    if arguments.output == "json":
        output.write_json(_as_json(found))
    else:
        _show(found, tx.now)
    return 0


def _as_json(found: Timeline) -> dict[str, object]:
    return views.deletion_json(found.deletion) | {
        "events": [
            {
                "time": exact(event.at),
                "from": event.from_state,
                "to": event.to_state,
                "message": event.message,
                "by": event.actor or None,
            }
            for event in found.events
        ],
        "evictions": [views.eviction_json(row) for row in found.evictions],
        "batches": [
            {
                "id": batch.id,
                "time": exact(batch.created_at),
                "size": batch.size,
                "outcome": batch.outcome,
                "node_outcome": outcome,
                "error": batch.error,
            }
            for batch, outcome in found.batches
        ],
        "failures": [views.failure_json(row) for row in found.failures],
        "other_deletions": [row.id for row in found.others],
    }


def _show(found: Timeline, now: float) -> None:
    screen, row = Screen(), found.deletion
    screen.line(Styled(f"Deletion {row.id} of {row.node_name}: ", "bold"), views.state(row))
    duration = "Open for" if row.finished_at is None else "Took", span((row.finished_at or now) - row.created_at)
    is_ours = row.reason != deletions.EXTERNAL
    facts = [
        ("Group", row.node_group),
        ("Instance", row.provider_id),
        ("Chosen" if is_ours else "Noticed", row.detail),
        ("Outcome", row.outcome),
        ("Waits for", views.waiting_for(row)),
        *([duration] if is_ours else []),
    ]
    screen.table([], [fact for fact in facts if fact[1]], indent=2)
    screen.heading("Timeline")
    steps = sorted(_steps(found), key=lambda step: step[0])
    screen.table([], [[stamp(at), what, detail] for at, what, detail in steps], indent=2)
    if row.dry_run and row.moves:
        screen.section("Pods that would move", [], [[move] for move in sorted(row.moves.values())])
    views.show_attempts(screen, "Other deletions of this node", found.others)


def _steps(found: Timeline) -> Iterator[tuple[float, Cell, str]]:
    # One transaction's records share a time, and then a failure comes before the transition that it caused.
    for failure in found.failures:
        yield failure.at, Styled("failure", "red"), f"{failure.step}, attempt {failure.attempt}: {failure.error}"
    for event in found.events:
        yield event.at, "note" if event.from_state is event.to_state else Styled(event.to_state, "bold"), event.message
    for eviction in found.evictions:
        yield eviction.evicted_at or eviction.updated_at, "eviction", _eviction(eviction)
    for batch, outcome in found.batches:
        own = "" if outcome is batch.outcome else f" (for this node, {outcome})"
        error = f": {batch.error}" if batch.error else ""
        size = counted(batch.size, "node")
        yield batch.created_at, "cloud call", f"batch {batch.id} of {size}, {batch.outcome}{own}{error}"


def _eviction(row: Eviction) -> str:
    tries = f" after {row.attempts} attempts" if row.attempts > 1 else ""
    refusal = row.error and (f"it had been refused: {row.error}" if row.state is EvictionState.EVICTED else row.error)
    held = f"it had been held by {row.held_by}" if row.held_by and not row.error else ""
    replaced = row.replacement_name and f"replaced by {row.namespace}/{row.replacement_name}"
    what = f"{row.namespace}/{row.pod_name} {views.state(row).text}{tries}"
    return "; ".join(filter(None, (what, row.detail, held, refusal, replaced)))
