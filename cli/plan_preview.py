"""What `plan` and `explain` share: their options, the choice of what to plan from, and the plan itself."""

import argparse
import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from cli import output
from cli.basis import Basis, Source
from cli.operators import options
from cli.operators.opening import missing_file, open_database
from cli.plan_devices import with_devices_as_read
from cli.plan_inputs import Inputs, by_flags
from ebbtide.dumps.reading import read_dump
from ebbtide.errors import EbbtideError
from ebbtide.planner.plan import make_plan
from ebbtide.planner.results import Plan
from ebbtide.settings import Settings

if TYPE_CHECKING:
    from cli.plan_installation import Installation


def add_arguments(parser: argparse.ArgumentParser, *more_outputs: str) -> None:
    add = partial(parser.add_argument, action="append", default=[])
    dumps = "kubectl's JSON or YAML, a cluster-info dump folder, or - for standard input"
    add("--from", dest="dumps", metavar="PATH", help=f"read {dumps}, in place of the live cluster; repeats")
    default = "the loop's groups, or else the labels of EKS, GKE, AKS, kOps and Karpenter"
    label = f"label whose value names a node's group; repeats (default: {default})"
    add("--node-group-label", dest="group_labels", metavar="KEY", help=label)
    options.add_output(parser, *more_outputs)


@contextmanager
def read_inputs(arguments: argparse.Namespace, settings: Settings) -> Iterator[tuple[Inputs, "Installation | None"]]:
    """With the cluster's installation, if it has one, whose database stays open meanwhile."""
    # The process is short and makes few reference cycles, and the collector would walk every pod again and again.
    gc.disable()
    with ExitStack() as stack:
        yield (_of_dump(arguments, settings), None) if arguments.dumps else _of_cluster(arguments, settings, stack)


def _of_dump(arguments: argparse.Namespace, settings: Settings) -> Inputs:
    dump = read_dump(arguments.dumps)
    for warning in dump.warnings:
        output.warn(warning)
    return by_flags(Basis(Source.DUMP), dump.snapshot, settings, arguments.group_labels)


def _of_cluster(
    arguments: argparse.Namespace, settings: Settings, stack: ExitStack
) -> tuple[Inputs, "Installation | None"]:
    from ebbtide.cluster.cache import read_snapshot
    from ebbtide.cluster.client import connect

    client, installation, why = connect(settings), None, ""
    try:
        if not settings.database_url and (path := missing_file(settings)):
            why = f"there is no database at {path}: if ebbtide runs here, give its --state-dir or --database-url"
        else:
            from cli.plan_installation import Installation

            database = stack.enter_context(open_database(settings))
            installation = Installation(database, client.cluster_uid(), settings, arguments.given)
    except EbbtideError as error:
        output.warn(why := f"the loop's flags, groups and work under way are left out: {error}")
    snapshot = read_snapshot(client, installation.settings if installation else settings)
    if installation:
        inputs = installation.inputs(snapshot, arguments.group_labels)
    else:
        inputs = by_flags(Basis(Source.FLAGS, notes=(why,)), snapshot, settings, arguments.group_labels)
    return with_devices_as_read(inputs, installation.unread_device_kinds if installation else ()), installation


def make_preview(inputs: Inputs, explain: str = "") -> Plan:
    given = inputs.snapshot, inputs.node_groups, inputs.in_flight, inputs.memory, inputs.settings, inputs.now
    plan, _ = make_plan(*given, rebalancing=inputs.rebalancing, preview=True, explain=explain)
    for warning in plan.warnings:
        output.warn(warning)
    return plan
