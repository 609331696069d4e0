"""Checks the dashboard's and the alerts' queries against a real scrape."""

import json
import re
from pathlib import Path

import promql_parser as promql
import yaml

MONITORING = Path(__file__).parents[3] / "deploy" / "monitoring"
# Prometheus adds these itself.
TARGET_LABELS = {"job", "instance"}


def shipped():
    """Each query, with the text that is filled in from its labels."""
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            yield target["expr"].replace("$__rate_interval", "1m"), target.get("legendFormat", "")
    for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]:
        for rule in group["rules"]:
            yield rule["expr"], " ".join(rule["annotations"].values())


def faults(query, template, scrape):
    """What the query or its template names that the scrape does not show."""
    found = []
    labels = _labels(promql.parse(query), scrape, found)
    return found + [name for name in re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", template) if name not in labels]


def _labels(node, scrape, found):
    """The labels of the node's result."""
    match node:
        case promql.MatrixSelector():
            return _labels(node.vector_selector, scrape, found)
        case promql.VectorSelector():
            samples = [sample for sample in scrape.samples if sample.name == node.name]
            found += [] if samples else [node.name]
            for matcher in node.matchers.matchers:
                values = {sample.labels.get(matcher.name) for sample in samples}
                if matcher.name not in TARGET_LABELS and matcher.value not in values:
                    found.append(f"{matcher.name}={matcher.value}")
            return TARGET_LABELS.union(*(sample.labels for sample in samples))
        case promql.AggregateExpr():
            kept = set(node.modifier.labels) if node.modifier else set()
            found += kept - _labels(node.expr, scrape, found)
            return kept
        case promql.BinaryExpr():
            return _labels(node.lhs, scrape, found) | _labels(node.rhs, scrape, found)
        case promql.Call():
            return set().union(*(_labels(argument, scrape, found) for argument in node.args))
        case promql.NumberLiteral():
            return set()
    raise NotImplementedError(type(node))
