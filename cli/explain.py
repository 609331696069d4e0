"""`ebbtide explain`: every reason why one node stays, or why one pending pod gets no node."""

import argparse
import difflib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cli import output, plan_preview
from cli.operators.opening import missing_file, open_database
from cli.output import Screen, Styled, counted
from cli.plan_groups import NO_MAXIMUM
from cli.plan_preview import Preview
from ebbtide.cluster.objects import Node, Pod
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.errors import EbbtideError
from ebbtide.planner.reasons import Code, Reason, advice
from ebbtide.planner.results import Plan, Verdict
from ebbtide.settings import Settings

if TYPE_CHECKING:
    from cli.operators.node_record import NodeRecord


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NODE | NAMESPACE/POD", help="a node, or a pending pod")
    plan_preview.add_arguments(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    snapshot = plan_preview.read_cluster(arguments, settings)
    name = _resolve(arguments.name, snapshot)
    preview = plan_preview.make_preview(snapshot, arguments, settings, explain=name)
    verdict = next((verdict for verdict in preview.plan.verdicts if verdict.node.name == name), None)
    record = _record_of(verdict.node, settings) if verdict and not arguments.dumps else None
    if arguments.output == "json":
        extra = {"installation": record.as_json()} if record else {}
        output.write_json(plan_preview.as_json(preview.plan, about=name) | extra)
    elif verdict:
        _explain_node(Screen(), preview, verdict)
        if record:
            record.show(Screen())
    else:
        _explain_pod(Screen(), preview.plan, name)
    return 0


def _record_of(node: Node, settings: Settings) -> "NodeRecord | None":
    """What an installation knows of the node. None if there is no database to ask."""
    try:
        if missing_file(settings) and not settings.database_url:
            return None
        from cli.operators import node_record

        with open_database(settings) as database:
            return node_record.read(database, node)
    except EbbtideError as error:
        output.warn(f"the node's timers and past attempts are left out: {error}")
        return None


def _resolve(name: str, snapshot: Snapshot) -> str:
    """The name of a node, or the key of a pod that has none. A pod that has a node stands for that node."""
    nodes = [node.name for node in snapshot.nodes]
    pods = {pod.key: pod for pod in snapshot.pods}
    if pod := pods.get(name):
        if pod.node_name and pod.node_name not in nodes:
            raise EbbtideError(f"pod {name} is bound to {pod.node_name}, and there is no such node")
        return pod.node_name or name
    # `kubectl get nodes -o name` puts that in front.
    if (bare := name.removeprefix("node/")) in nodes:
        return bare
    close = [key for key, pod in pods.items() if pod.name == name.rpartition("/")[2]]
    candidates = [key for key, pod in pods.items() if not pod.node_name] if "/" in bare else nodes
    close = close or difflib.get_close_matches(bare[:300], candidates, n=1)
    hint = f"; did you mean {close[0]}?" if close else ""
    raise EbbtideError(f"there is no {'pod' if '/' in bare else 'node'} {bare}{hint}")


def _explain_node(screen: Screen, preview: Preview, verdict: Verdict) -> None:
    name = verdict.node.name
    outcome = Styled("could go", "bold green") if verdict.unneeded else Styled("stays", "bold yellow")
    screen.line(Styled(f"Node {name} ", "bold"), outcome)
    pods = [pod for pod in preview.snapshot.pods if pod.node_name == name and not pod.finished]
    facts = [["Group", _group(preview, verdict)], ["Utilization", screen.bar(verdict.utilization)]]
    screen.table([], [*facts, ["Pods", str(len(pods))]], indent=2)
    _show_reasons(screen, "Why", verdict.reasons)
    impacts = [each for each in preview.plan.impacts if name in each.nodes]
    rows = [[each.reason.code, f"{each.reason.message}. {each.prevention}"] for each in impacts]
    screen.section("What that would mean for its workloads", [], rows)
    _show_pods(screen, verdict, pods)
    going = [other for other in preview.plan.verdicts if other.unneeded]
    arriving = [[pod.key, other.node.name] for other in going for pod, to in other.moves if to == name]
    screen.section(f"It would take {counted(len(arriving), 'pod')} from nodes that go", ["pod", "from"], arriving)


def _group(preview: Preview, verdict: Verdict) -> str:
    if (group := preview.node_groups.by_id.get(verdict.group)) is None:
        return "none"
    most = "" if group.max_size == NO_MAXIMUM else f", maximum {group.max_size}"
    return f"{group.id} ({counted(group.target_size, 'node')}, minimum {group.min_size}{most})"


def _show_reasons(screen: Screen, title: str, reasons: Iterable[Reason]) -> None:
    messages: dict[Code, list[str]] = {}
    for reason in reasons:
        messages.setdefault(reason.code, []).append(reason.message)
    if messages:
        screen.heading(title)
    for code, lines in messages.items():
        screen.line(Styled(code, "yellow"), indent=2)
        screen.table([], [["-", line] for line in lines], indent=4)
        if change := advice(code):
            screen.table([], [[Styled("To change it:", "dim"), change]], indent=4)


def _show_pods(screen: Screen, verdict: Verdict, pods: Sequence[Pod]) -> None:
    if not (pods and verdict.group):
        return
    destinations = {pod.key: to for pod, to in verdict.moves}
    screen.heading("Where its pods would go" if verdict.unneeded else "Where its pods would go, if it went")
    rows = [[pod.key, destinations.get(pod.key) or Styled(_fate(pod, verdict), "dim")] for pod in pods]
    screen.table(["pod", "to"], rows, indent=2)


def _fate(pod: Pod, verdict: Verdict) -> str:
    """What happens to a pod for which the plan names no other node."""
    if pod.shape.is_daemon:
        return "(ends with the node: a DaemonSet's)"
    if pod.shape.is_mirror:
        return "(ends with the node: a static pod)"
    if pod in verdict.jobs:
        return "(left to finish)"
    if pod.deleted is not None:
        return "(already terminating)"
    if any(reason.code is Code.NO_PLACE and f" {pod.key} " in reason.message for reason in verdict.reasons):
        return "(fits nowhere)"
    return "(needs no place)" if verdict.unneeded else "-"


def _explain_pod(screen: Screen, plan: Plan, key: str) -> None:
    scale_ups = [scale_up for scale_up in plan.scale_ups if any(pod.key == key for pod in scale_up.pods)]
    title = Styled(f"Pod {key} ", "bold")
    if scale_ups:
        groups = " and ".join(f"group {each.group} by {counted(each.delta, 'node')}" for each in scale_ups)
        screen.line(title, Styled("would get a new node", "bold green"), f": the plan grows {groups}")
    elif key in plan.expected:
        screen.line(title, Styled("needs no new node", "bold green"), f": it fits on {plan.expected[key]}")
    elif key in plan.unhelped:
        screen.line(title, Styled("gets no node", "bold yellow"))
        for group, reason in plan.unhelped[key].items():
            _show_reasons(screen, f"Group {group}" if group else "Why", [reason])
    else:
        screen.line(title, "asks for no node: it is finished, terminating, gated, or not yet marked unschedulable")
