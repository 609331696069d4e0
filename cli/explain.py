"""`ebbtide explain`: every reason why one node stays or is replaced, or why one pending pod gets no node."""

import argparse
import difflib
import re
from collections.abc import Callable, Iterable, Sequence

from cli import headroom, money, output, plan_bill_text, plan_devices, plan_json, plan_preview
from cli.output import Screen, Styled, counted
from cli.plan_bill import Bill, bill_of, new_node_price
from cli.plan_groups import NO_MAXIMUM
from cli.plan_inputs import Inputs
from cli.plan_new_nodes import NewNode, new_nodes
from cli.plan_totals import is_leaving
from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Pod
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.errors import EbbtideError
from ebbtide.name_lists import few
from ebbtide.planner.ranking import Rank, rank_of
from ebbtide.planner.reasons import Code, Reason, advice
from ebbtide.planner.results import Plan, Verdict
from ebbtide.planner.scale_up.templates import comes_with_node
from ebbtide.prices.lookup import Price, Source
from ebbtide.providers.base import Group
from ebbtide.settings import Settings

# No real node or pod has a space in its name.
_MADE_UP = re.compile(r".+ \((new|ordered) node \d+\)")
_SOURCES = {
    Source.LABEL: f"the label {keys.INSTANCE_PRICE}",
    Source.FILE: "the price file",
    Source.PROVIDER: "the provider",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NODE | NAMESPACE/POD", help="a node, a new node that `plan` names, a pending pod or a buffer"
    )
    plan_preview.add_arguments(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    with plan_preview.read_inputs(arguments, settings) as (inputs, installation):
        name = _resolve(arguments.name, inputs.snapshot, installation.saw_go if installation else lambda _: False)
        node = next((node for node in inputs.snapshot.nodes if node.name == name), None)
        record = installation.record_of(node) if installation and node else None
    plan = plan_preview.make_preview(inputs, explain=name)
    new = next((each for each in new_nodes(plan) if each.name == name), None)
    if new is None and _MADE_UP.fullmatch(name):
        raise EbbtideError(f"the plan has no {name}; give the flags that `ebbtide plan` had")
    bill = bill_of(inputs, plan)
    if arguments.output == "json":
        plan_bill_text.warn(inputs, plan, bill)
        extra = {"installation": record.as_json()} if record else {}
        output.write_json(plan_json.as_json(inputs, plan, bill, about=name) | extra)
        return 0
    screen = Screen()
    if verdict := next((verdict for verdict in plan.verdicts if verdict.node.name == name), None):
        _explain_node(screen, inputs, plan, bill, verdict, record.steering if record else "")
    elif new:
        _explain_new_node(screen, inputs, plan, bill, new)
    elif name not in inputs.snapshot.buffers or any(pod.key == name for pod in inputs.snapshot.pods):
        _explain_pod(screen, inputs, plan, name)
    elif all(each.name != name for each in plan.buffers):
        screen.line(f"CapacityBuffer {name} holds no room: its flags are off, it is going, or it has another strategy")
    headroom.show(screen, plan.buffers, about=name)
    if record:
        record.show(screen)
    inputs.basis.show(screen)
    return 0


def _resolve(name: str, snapshot: Snapshot, saw_go: Callable[[str], bool]) -> str:
    """The name of a node, or the key of a pod that has none. A pod that has a node stands for that node."""
    if _MADE_UP.fullmatch(name):
        return name
    nodes = [node.name for node in snapshot.nodes]
    pods = {pod.key: pod for pod in snapshot.pods}
    if pod := pods.get(name):
        if pod.node_name and pod.node_name not in nodes:
            raise EbbtideError(f"pod {name} is bound to {pod.node_name}, and there is no such node")
        return pod.node_name or name
    if name in snapshot.buffers:
        return name
    # `kubectl get nodes -o name` puts that in front.
    if (bare := name.removeprefix("node/")) in nodes:
        return bare
    # Every node's name is ASCII, and a database can't be asked about bytes that are no text.
    if bare.isascii() and saw_go(bare):
        raise EbbtideError(f"node {bare} is gone; `ebbtide history --node {bare}` says why")
    close = [key for key, pod in pods.items() if pod.name == name.rpartition("/")[2]]
    candidates = [key for key, pod in pods.items() if not pod.node_name] if "/" in bare else nodes
    close = close or difflib.get_close_matches(bare[:300], candidates, n=1)
    hint = f"; did you mean {close[0]}?" if close else ""
    raise EbbtideError(f"there is no {'pod' if '/' in bare else 'node'} {bare}{hint}")


def _explain_node(screen: Screen, inputs: Inputs, plan: Plan, bill: Bill, verdict: Verdict, steering: str) -> None:
    name, group = verdict.node.name, inputs.node_groups.by_id.get(verdict.group)
    screen.line(Styled(f"Node {name} ", "bold"), _outcome(verdict, plan))
    pods = [pod for pod in inputs.snapshot.pods if pod.node_name == name and not pod.finished]
    price = _price(bill.node_prices.get(name), verdict.price, bill, verdict.node)
    facts = [["Group", _group(group)], ["Price", price], ["Utilization", screen.bar(verdict.utilization)]]
    facts.append(["Judged by", verdict.utilization_resource])
    screen.table([], [*facts, ["Pods", _count(pods)], *_due(verdict, inputs.settings)], indent=2)
    title = "What it lacks" if verdict.unneeded and verdict.due else "Why"
    _show_reasons(screen, title, verdict.reasons, inputs.settings, group, steering)
    impacts = [each for each in plan.impacts if name in each.nodes]
    rows = [[each.reason.code, f"{each.reason.message}. {each.prevention}"] for each in impacts]
    screen.section("What that would mean for its workloads", [], rows)
    plan_devices.show(screen, inputs.snapshot, name)
    _show_pods(screen, plan, verdict, pods)
    _show_arrivals(screen, plan, name)


def _explain_new_node(screen: Screen, inputs: Inputs, plan: Plan, bill: Bill, new: NewNode) -> None:
    outcome = "is on its way" if new.ordered else "would be added"
    screen.line(Styled(f"Node {new.name} ", "bold"), Styled(outcome, "bold green"))
    if new.takes_pods_from:
        why = f"to replace {few(new.takes_pods_from)}"
    elif new.successor:
        why = "as a successor, although no evicted pod is planned onto it"
    else:
        why = next(each.why for each in plan.scale_ups if each.group == new.group)
    node = plan.templates[new.group].node if new.group in plan.templates else None
    price = _price(bill.new_node_prices.get(new.group), new_node_price(plan, new.group), bill, node)
    group = _group(inputs.node_groups.by_id.get(new.group))
    screen.table([], [["Group", group], ["Price", price], ["Why", why]], indent=2)
    _show_arrivals(screen, plan, new.name)


def _show_arrivals(screen: Screen, plan: Plan, name: str) -> None:
    going = [other for other in plan.verdicts if other.unneeded]
    arriving = [[pod.key, other.node.name] for other in going for pod, to in other.moves if to == name]
    screen.section(f"It would take {counted(len(arriving), 'pod')} from nodes that go", ["pod", "from"], arriving)


def _outcome(verdict: Verdict, plan: Plan) -> Styled:
    if is_leaving(verdict, plan):
        return Styled("is being removed", "bold green")
    if verdict.unneeded:
        return Styled("would be replaced" if verdict.due else "could go", "bold green")
    return Styled("is due for replacement, but stays" if verdict.due else "stays", "bold yellow")


def _price(hourly: float | None, price: Price, bill: Bill, node: Node | None) -> str:
    if node and node.is_virtual:
        return "none that is known: it is a virtual node"
    if hourly is None:
        return f"unknown: {price.why_unknown}"
    amounts = money.an_hour_and_a_month(hourly)
    if bill.is_estimate or price.source is None:
        return f"an estimated {amounts}; its price is unknown: {price.why_unknown}"
    return f"{amounts}, from {_SOURCES[price.source]}"


def _due(verdict: Verdict, settings: Settings) -> list[list[str]]:
    if verdict.due:
        return [["Due", f"{verdict.due.reason}: {verdict.due.why}"]]
    # One that could go anyway is next in line too, if the target fleet has no place for it.
    is_expiring = verdict.next_in_line and not verdict.unneeded and settings.max_node_age > 0
    return [["Due", "soon, by --max-node-age, so no pod is planned onto it"]] if is_expiring else []


def _count(pods: Sequence[Pod]) -> str:
    own = sum(comes_with_node(pod.shape) for pod in pods)
    return f"{len(pods) - own}" + (f", and {counted(own, 'DaemonSet or static pod')}" if own else "")


def _group(group: Group | None) -> str:
    if group is None:
        return "none"
    if group.unreadable:
        return group.id
    most = "" if group.max_size == NO_MAXIMUM else f", maximum {group.max_size}"
    return f"{group.id} ({counted(group.target_size, 'node')}, minimum {group.min_size}{most})"


def _show_reasons(
    screen: Screen, title: str, reasons: Iterable[Reason], settings: Settings, group: Group | None, steering: str = ""
) -> None:
    messages: dict[Code, list[str]] = {}
    for reason in reasons:
        messages.setdefault(reason.code, []).append(reason.message)
    if messages:
        screen.heading(title)
    for code, lines in messages.items():
        screen.line(Styled(code, "yellow"), indent=2)
        screen.table([], [["-", line] for line in lines], indent=4)
        # The planner's advice is to wait or to lift the taint, which suits only another autoscaler's deletion.
        if change := (code is Code.BEING_DELETED and steering) or advice(code, settings, group):
            screen.table([], [[Styled("To change it:", "dim"), change]], indent=4)


def _show_pods(screen: Screen, plan: Plan, verdict: Verdict, pods: Sequence[Pod]) -> None:
    if not (pods and verdict.group):
        return
    destinations = {pod.key: to for pod, to in verdict.moves}
    if is_leaving(verdict, plan):
        screen.heading("Pods that are still on it")
    else:
        screen.heading("Where its pods would go" if verdict.unneeded else "Where its pods would go, if it went")
    rows = [[pod.key, destinations.get(pod.key) or Styled(_fate(pod, verdict), "dim")] for pod in pods]
    screen.table(["pod", "to"], rows, indent=2)


def _fate(pod: Pod, verdict: Verdict) -> str:
    """What happens to a pod for which the plan names no other node."""
    if pod.shape.is_daemon:
        return "(ends with the node: a DaemonSet's)"
    if pod.shape.is_mirror:
        return "(ends with the node: a static pod)"
    if pod in verdict.staying:
        return "(may not be evicted, and stays to the end)"
    if (pod, "") in verdict.moves:
        return "(evicted, although it has no room)"
    if pod in verdict.jobs:
        return "(left to finish)"
    if pod.deleted is not None:
        return "(already terminating)"
    if any(reason.code is Code.NO_PLACE and f" {pod.key} " in reason.message for reason in verdict.reasons):
        return "(fits nowhere)"
    return "(needs no place)" if verdict.unneeded else "-"


def _explain_pod(screen: Screen, inputs: Inputs, plan: Plan, key: str) -> None:
    scale_ups = [scale_up for scale_up in plan.scale_ups if any(pod.key == key for pod in scale_up.pods)]
    title = Styled(f"Pod {key} ", "bold")
    if scale_ups:
        groups = " and ".join(f"group {each.group} by {counted(each.delta, 'node')}" for each in scale_ups)
        screen.line(title, Styled("would get a new node", "bold green"), f": the plan grows {groups}")
    elif any(verdict.node.name == plan.expected.get(key) for verdict in plan.verdicts):
        screen.line(title, Styled("needs no new node", "bold green"), f": it fits on {plan.expected[key]}")
    elif key in plan.expected:
        screen.line(title, Styled("waits for a node that is on its way", "bold green"), f": {plan.expected[key]}")
    elif key in plan.unhelped:
        is_a_wait = any(rank_of(reason.code) is Rank.PASSING for reason in plan.unhelped[key].values())
        screen.line(title, Styled("gets no node yet" if is_a_wait else "gets no node", "bold yellow"))
        for group, reason in plan.unhelped[key].items():
            heading = f"Group {group}" if group else "Why"
            _show_reasons(screen, heading, [reason], inputs.settings, inputs.node_groups.by_id.get(group))
    else:
        screen.line(title, "asks for no node: it is finished, terminating, gated, or not yet marked unschedulable")
