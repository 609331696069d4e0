"""The public JSON of `plan` and `explain`."""

from cli import headroom, plan_devices
from cli.operators.times import exact
from cli.plan_bill import Bill, new_node_price
from cli.plan_inputs import Inputs
from cli.plan_lower_bound import lower_bound_of
from cli.plan_new_nodes import NewNode, added_by_group, new_nodes
from cli.plan_totals import nodes_by_group, nodes_by_zone
from ebbtide.planner.reasons import Reason
from ebbtide.planner.results import Plan, Verdict
from ebbtide.prices.lookup import Price

_NO_REASONS: dict[str, Reason] = {}


def as_json(inputs: Inputs, plan: Plan, bill: Bill, about: str = "") -> dict[str, object]:
    """The whole plan, or what concerns one node, new node or pending pod."""
    names = {verdict.node.name for verdict in plan.verdicts}
    new = [each for each in new_nodes(plan) if about in ("", each.name, *each.takes_pods_from)]
    # Pods that are alike share their reasons, one for each group.
    listed: dict[int, list[dict[str, object]]] = {}

    def reasons_json(reasons: dict[str, Reason]) -> list[dict[str, object]]:
        if id(reasons) not in listed:
            listed[id(reasons)] = [
                {"group": group or None, "code": reason.code, "message": reason.message}
                for group, reason in reasons.items()
            ]
        return listed[id(reasons)]

    return {
        "nodes": [
            _node_json(verdict)
            | _price_json(bill.node_prices.get(verdict.node.name), verdict.price, bill)
            | (plan_devices.as_json(inputs.snapshot, about) if about else {})
            for verdict in plan.verdicts
            if about in ("", verdict.node.name)
        ],
        "new_nodes": [
            each._asdict() | _price_json(bill.new_node_prices.get(each.group), new_node_price(plan, each.group), bill)
            for each in new
        ],
        "pending": [
            {
                "pod": key,
                "to": to if (to := plan.expected.get(key)) in names else None,
                "reasons": reasons_json(plan.unhelped.get(key, _NO_REASONS)),
            }
            for key in sorted(plan.expected.keys() | plan.unhelped.keys())
            if about in ("", key)
        ],
        "increases": _increases_json(plan, new, about),
        "evictions": [
            {"pod": each.pod.key, "from": each.pod.node_name, "to": each.to, "message": each.why}
            for each in plan.rebalance_evictions
            if about in ("", each.pod.node_name, each.to)
        ],
        "workloads": [
            {
                "workload": each.reason.subject,
                "code": each.reason.code,
                "message": each.reason.message,
                "prevention": each.prevention or None,
                "nodes": each.nodes,
            }
            for each in plan.impacts
            if not about or about in each.nodes
        ],
        "buffers": headroom.as_json(plan.buffers, about),
        "zones": [{"zone": zone or None, "before": old, "after": new} for zone, old, new in nodes_by_zone(plan)],
        "groups": [total._asdict() for total in nodes_by_group(plan, inputs.node_groups)],
        "hourly_cost": _bill_json(bill, lower_bound_of(inputs, plan, bill)),
        "basis": inputs.basis.as_json(),
    }


def _price_json(hourly: float | None, price: Price, bill: Bill) -> dict[str, object]:
    if hourly is None:
        return {"hourly_price": None, "price_source": None}
    return {"hourly_price": round(hourly, 6), "price_source": "estimate" if bill.is_estimate else price.source}


def _bill_json(bill: Bill, bound: float) -> dict[str, object]:
    return {
        "before": round(bill.before, 6),
        "after": round(bill.after, 6),
        "lower_bound": round(bound, 6),
        "estimate": bill.is_estimate,
        "partial": bill.is_partial,
        "groups": [
            {"group": group or None, "before": round(old, 6), "after": round(new, 6), "partial": is_partial}
            for group, (old, new, is_partial) in bill.by_group.items()
        ],
        "unpriced": [each._asdict() for each in bill.unpriced],
    }


def _increases_json(plan: Plan, new: list[NewNode], about: str) -> list[dict[str, object]]:
    """One for each group, successors included: a program that knows no `new_nodes` still gets the size right."""
    groups = {each.group for each in new if not each.ordered}
    pods = {each.group: [pod.key for pod in each.pods] for each in plan.scale_ups}
    return [
        {"group": group, "add": count, "pods": pods.get(group, [])}
        for group, count in sorted(added_by_group(plan).items())
        if group in groups or about in pods.get(group, ())
    ]


def _node_json(verdict: Verdict) -> dict[str, object]:
    return {
        "name": verdict.node.name,
        "group": verdict.group or None,
        "utilization": round(verdict.utilization, 4),
        "utilization_resource": verdict.utilization_resource,
        "verdict": "remove" if verdict.unneeded else "keep",
        "reasons": [
            {"code": r.code, "message": r.message} | ({"until": exact(r.until)} if r.until else {})
            for r in verdict.reasons
        ],
        "moves": [{"pod": pod.key, "to": to or None} for pod, to in verdict.moves] if verdict.unneeded else [],
        **_disruption_json(verdict),
    }


def _disruption_json(verdict: Verdict) -> dict[str, object]:
    if due := verdict.due:
        staying = [pod.key for pod in verdict.staying]
        return {"disruption": due.reason, "why": due.why, "deadline": exact(due.deadline), "staying": staying}
    return {"disruption": verdict.disruption} if verdict.unneeded else {}
