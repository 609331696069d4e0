"""The prices that a loop plans with: those of --price-file as it is now, and the provider's latest."""

import logging
import stat
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import astuple

from ebbtide.cluster.objects import Node
from ebbtide.errors import EbbtideError
from ebbtide.files import naming
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.prices.lookup import PriceList, PriceRow, Prices
from ebbtide.prices.machines import Machine, folded, machine_of
from ebbtide.prices.price_file import read_price_file
from ebbtide.providers.pricing import is_linux
from scheduler.reconcile.refresh_prices import PriceRefresher

log = logging.getLogger(__name__)

# A file of up to this many rows is kept whole, so that `plan` can price a node that the loop has not seen yet.
_FEW_ROWS = 200
# A file that could not be read may work again without having changed.
_RETRY_SECONDS = 60.0


class _PriceFile:
    """Read again by the loop that finds it changed, so that no plan is made from prices that were withdrawn."""

    def __init__(self, path: str, clock: Callable[[], float]) -> None:
        self._path, self._clock = path, clock
        self._version: tuple[int, ...] | None = None
        self._read_at = 0.0
        self.rows: tuple[PriceRow, ...] = ()
        # Why it has no rows now.
        self.error = ""

    def check(self) -> None:
        if not self._path:
            return
        try:
            with naming(self._path):
                self._read_if_changed()
        except EbbtideError as error:
            if str(error) != self.error:
                log.warning("only labels give prices until the price file is repaired: %s", error)
            self.rows, self.error = (), str(error)

    def _read_if_changed(self) -> None:
        last, self._version = self._version, None
        found = Path(self._path).stat()
        # A pipe can be read only once.
        is_file = stat.S_ISREG(found.st_mode)
        self._version = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if is_file else ()
        if self._version != last or (is_file and self.error and self._clock() >= self._read_at + _RETRY_SECONDS):
            self._read_at = self._clock()
            self.rows, self.error = read_price_file(self._path), ""
            log.info("read %d prices from %s", len(self.rows), self._path)


class _Kind(NamedTuple):
    """A machine, and what else two of its nodes must share for one's price to be the other's."""

    machine: Machine
    is_linux: bool
    # Only where no instance type says it.
    cpu: int | None
    # Neither a label nor the file has a word on it.
    needs_provider: bool


class PriceReader:
    """Tells the refresher which machines exist, and never waits for it."""

    def __init__(
        self, price_file: str, refresher: PriceRefresher | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._file, self._refresher = _PriceFile(price_file, clock), refresher
        self._is_idle = not price_file and refresher is None
        self._rows: tuple[PriceRow, ...] = ()
        self._in_file = Prices(PriceList())
        # The machines that there were last, and the file's rows for them.
        self._machines: set[Machine] | None = None
        self._rows_that_matter: tuple[PriceRow, ...] = ()
        # By node name. The cache replaces a node that changes, so the same object is of the same kind.
        self._kinds: dict[str, tuple[Node, str, _Kind]] = {}

    @property
    def trouble(self) -> str:
        """Why prices are missing, to complete "the loop ..."."""
        if self._file.error:
            return f"cannot use its price file, so only labels give prices: {self._file.error}"
        error = self._refresher.error if self._refresher else ""
        return error and f"could not ask the provider for some prices: {error}"

    def read(self, nodes: Sequence[Node], node_groups: NodeGroups, memory: Memory) -> PriceList:
        self._file.check()
        # The provider's prices may be just what a faulty file overrides.
        if self._is_idle or self._file.error:
            return PriceList()
        if self._file.rows is not self._rows:
            self._rows, self._in_file = self._file.rows, Prices(PriceList(self._file.rows))
            self._machines, self._kinds = None, {}
        samples = self._samples(nodes, node_groups, memory)
        if (machines := {kind.machine for kind in samples}) != self._machines:
            self._machines, self._rows_that_matter = machines, _rows_for(machines, self._rows)
        return PriceList(self._rows_that_matter, _provider_rows(samples, self._refresher) if self._refresher else ())

    def _samples(self, nodes: Sequence[Node], node_groups: NodeGroups, memory: Memory) -> dict[_Kind, Node]:
        """A node of each kind, or else a template."""
        last, group_of, self._kinds = self._kinds, node_groups.group_of, {}
        samples: dict[_Kind, Node] = {}
        for node in nodes:
            group, seen = group_of.get(node.name, ""), last.get(node.name)
            if seen is None or seen[0] is not node or seen[1] != group:
                seen = node, group, self._kind_of(node, group)
            self._kinds[node.name] = seen
            samples.setdefault(seen[2], node)
        remembered = ((group, each.node) for group, each in memory.templates.items() if group in node_groups.by_id)
        for group, template in (*node_groups.templates.items(), *remembered):
            samples.setdefault(self._kind_of(template, group), template)
        return samples

    def _kind_of(self, node: Node, group: str) -> _Kind:
        machine = machine_of(node, group)
        cpu = None if machine.instance_type else node.capacity.get("cpu")
        return _Kind(machine, is_linux(node), cpu, self._in_file.of(node, group).source is None)


def _rows_for(machines: set[Machine], rows: tuple[PriceRow, ...]) -> tuple[PriceRow, ...]:
    """A cloud's whole price list would otherwise be indexed for each plan, and stored."""
    if len(rows) <= _FEW_ROWS:
        return rows
    types = {"", *(each.instance_type.lower() for each in machines)}
    zones = {"", *(each.zone.lower() for each in machines)}
    return tuple(
        row for row in rows if row.machine.instance_type.lower() in types and row.machine.zone.lower() in zones
    )


def _provider_rows(samples: Mapping[_Kind, Node], refresher: PriceRefresher) -> tuple[PriceRow, ...]:
    unpriced: dict[Machine, list[Node]] = {}
    for kind, node in samples.items():
        if kind.needs_provider:
            unpriced.setdefault(kind.machine, []).append(node)
    known = refresher.want({machine: nodes[0] for machine, nodes in unpriced.items() if len(nodes) == 1})
    # An empty field matches any value, so the row of a node in no group could price a machine that has no price.
    too_wide = _patterns(unpriced.keys() - known.keys())
    # In a fixed order, since the stored document is written only when it differs.
    machines = sorted((machine for machine in known if folded(machine) not in too_wide), key=astuple)
    return tuple(PriceRow(machine, known[machine]) for machine in machines)


def _patterns(machines: Iterable[Machine]) -> set[tuple[str, ...]]:
    return {pattern for each in machines for pattern in product(*((value, "") for value in folded(each)))}
