"""`ebbtide doctor`: check everything that ebbtide depends on, and say how to fix what is wrong."""

import argparse
import dataclasses

from cli import output
from cli.operators import options
from cli.operators.checkup import Checkup
from cli.operators.findings import Status
from cli.output import Cell, Screen, Styled, counted
from ebbtide.settings import Settings

_STYLES = {Status.OK: "green", Status.NOTE: "yellow", Status.PROBLEM: "bold red", Status.SKIPPED: "dim"}

add_arguments = options.add_output


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    findings = list(Checkup(settings).run())
    problems = sum(finding.status is Status.PROBLEM for _, finding in findings)
    if arguments.output == "json":
        output.write_json({"checks": [{"check": name, **dataclasses.asdict(finding)} for name, finding in findings]})
        return int(problems > 0)
    rows: list[list[Cell]] = []
    for name, finding in findings:
        rows.append([name, Styled(finding.status, _STYLES[finding.status]), finding.detail])
        if finding.fix:
            rows.append(["", Styled("  fix:", "dim"), finding.fix])
    screen = Screen()
    screen.table([], rows)
    screen.heading(f"Found {counted(problems, 'problem')}." if problems else "Found no problem.")
    return int(problems > 0)
