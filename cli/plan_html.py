"""`plan -o html`: one page that needs no script and fetches nothing, for a reader who has never seen a terminal."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import jinja2

from cli import headroom, money, output, plan_bill_text
from cli.plan_bill import Bill
from cli.plan_inputs import Inputs
from cli.plan_map import Fate, Tile, node_map
from cli.plan_suggestions import Suggestions
from cli.plan_totals import nodes_by_group
from ebbtide.cluster import kinds
from ebbtide.name_lists import few
from ebbtide.planner.results import Plan

# Up to so many nodes each is drawn with its name, and then without. Beyond that, nodes that are alike share a bar.
_MOST_NAMED, _MOST_TILES = 40, 600
_PERCENT_STEP = 5


def page(inputs: Inputs, plan: Plan, bill: Bill, bound: float, suggestions: Suggestions) -> str:
    zones = node_map(inputs, plan)
    places = [place for groups in zones.values() for place in groups.values()]
    before = Counter(tile.fate for place in places for tile in place.before)
    after = Counter(tile.fate for place in places for tile in place.after)
    size = max(before.total(), after.total())
    return _template().render(
        made=datetime.fromtimestamp(inputs.now, UTC),
        basis=inputs.basis,
        bill=bill,
        title=plan_bill_text.title(bill),
        rises=plan_bill_text.rises(bill),
        percent=plan_bill_text.change_in_percent(bill),
        bound=bound,
        bound_remark=plan_bill_text.bound_remark(plan, bill),
        caveats=plan_bill_text.caveats(inputs, plan, bill),
        knows_budgets=kinds.PDB in inputs.snapshot.known,
        missing_prices=plan_bill_text.missing_prices(bill),
        hours=money.HOURS_A_MONTH,
        suggestions=suggestions,
        groups=nodes_by_group(plan, inputs.node_groups),
        zones=zones,
        buffers=[(each, headroom.cost(each)) for each in plan.buffers],
        kept=before[Fate.KEPT],
        removed=before[Fate.REMOVED],
        new=after[Fate.NEW],
        moved=sum(len(verdict.moves) for verdict in plan.verdicts if verdict.unneeded),
        drawing="named" if size <= _MOST_NAMED else "tiles" if size <= _MOST_TILES else "bars",
        longest=max((len(tiles) for place in places for tiles in (place.before, place.after)), default=0),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cli", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        hourly=money.hourly,
        monthly=money.roughly_monthly,
        counted=output.counted,
        grouped="{:,}".format,
        few=few,
        runs=_runs,
    )
    return environment.get_template("plan.html")


def _printable(value: object) -> object:
    """Escaping leaves the characters that turn text round, with which one name could rearrange a row of figures."""
    return output.printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _runs(tiles: Sequence[Tile]) -> list[tuple[Fate, int, int]]:
    """Each fate and rounded percentage, in the tiles' order, with how many have it."""
    alike = Counter((tile.fate, round(tile.percent / _PERCENT_STEP) * _PERCENT_STEP) for tile in tiles)
    return [(fate, percent, count) for (fate, percent), count in alike.items()]
