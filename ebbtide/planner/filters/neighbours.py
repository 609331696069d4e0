"""What the other pods allow: host ports, pod affinity and anti-affinity, and topology spread."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum, auto
from functools import partial

from ebbtide.cluster.objects import HostPort, Namespace, Pod, PodTerm, Shape, Spread
from ebbtide.cluster.selectors import Selector, SelectorIndex, matches
from ebbtide.planner.filters.nodes import NodeIndex, NodeSet, Reach, Rule

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Census:
    """How many pods of some description each node has."""

    __slots__ = ("counts", "describes", "levels", "preemptible_on")

    def __init__(self, describes: Callable[["Cohort"], bool]) -> None:
        self.describes = describes
        self.counts: dict[int, int] = {}
        # levels[k] is the nodes that have more than k.
        self.levels: list[NodeSet] = [0]
        # The nodes with expendable pods of this description. Those are in no count.
        self.preemptible_on: NodeSet = 0

    def add(self, number: int) -> None:
        count = self.counts.get(number, 0)
        self.counts[number] = count + 1
        if count == len(self.levels):
            self.levels.append(0)
        self.levels[count] |= 1 << number

    def remove(self, number: int) -> None:
        count = self.counts[number] = self.counts[number] - 1
        self.levels[count] ^= 1 << number


class Presence(Enum):
    FULL = auto()
    # Topology spread ignores such a pod.
    TERMINATING = auto()
    # Its node has yet to come. It keeps other pods away, but evens out no spread and satisfies no affinity.
    AWAITED = auto()


class Cohort:
    """The pods of one shape and presence."""

    __slots__ = ("censuses", "pods", "preemptible_on", "presence", "shape")

    def __init__(self, shape: Shape, presence: Presence) -> None:
        self.shape, self.presence = shape, presence
        # All that have ever been on a node.
        self.pods: list[Pod] = []
        self.censuses: list[Census] = []
        self.preemptible_on: NodeSet = 0


class Neighbours:
    """A census is taken only when some pod's rule first asks for it, and is kept up to date from then on."""

    def __init__(self, index: NodeIndex, namespaces: Mapping[str, Namespace], locate: Callable[[Pod], int]) -> None:
        self._index, self._namespaces, self._locate = index, namespaces, locate
        self._cohorts: list[Cohort] = []
        self._by_label: dict[tuple[str, str], list[Cohort]] = defaultdict(list)
        self._with_ports: list[Cohort] = []
        self._holders: dict[PodTerm, list[Cohort]] = {}
        self._repelling: SelectorIndex[PodTerm] = SelectorIndex()
        self._censuses: dict[Hashable, Census] = {}
        # Changes when a new anti-affinity appears, which makes the rules given out so far incomplete.
        self.version = 0

    def enrol(self, cohort: Cohort) -> None:
        shape = cohort.shape
        self._cohorts.append(cohort)
        for label in shape.labels.items():
            self._by_label[label].append(cohort)
        if shape.host_ports:
            self._with_ports.append(cohort)
        for term in dict.fromkeys(shape.anti_affinity):
            if term not in self._holders:
                self._repelling.add(term.selector, term)
                self.version += 1
            self._holders.setdefault(term, []).append(cohort)
        cohort.censuses = [census for census in self._censuses.values() if census.describes(cohort)]

    def rules(self, shape: Shape, reach: Reach, untainted: Callable[[], NodeSet]) -> list[Rule]:
        """`untainted` gives the nodes without a taint that the shape does not tolerate."""
        rules = [self._port_rule(port, shape) for port in shape.host_ports]
        if shape.affinity:
            rules.append(self._affinity_rule(shape))
        rules += [self._anti_affinity_rule(term, shape) for term in shape.anti_affinity]
        rules += [
            self._repelled_rule(term, shape)
            for term in self._repelling.matching(shape.labels)
            if self._in_scope(term, shape.namespace, when_unsure=True)
        ]
        rules += [self._spread_rule(shape, spread, reach, untainted) for spread in shape.spread]
        return rules

    def _census(self, key: Hashable, describes: Callable[[Cohort], bool], among: Iterable[Cohort]) -> Census:
        if key not in self._censuses:
            census = self._censuses[key] = Census(describes)
            for cohort in filter(describes, among):
                cohort.censuses.append(census)
                census.preemptible_on |= cohort.preemptible_on
                for number in map(self._locate, cohort.pods):
                    if number >= 0:
                        census.add(number)
        return self._censuses[key]

    def _possibly_matching(self, selector: Selector | None) -> list[Cohort]:
        narrowed = (
            [cohort for value in set(rule.values) for cohort in self._by_label.get((rule.key, value), ())]
            for rule in selector or ()
            if rule.operator == "In"
        )
        return min(narrowed, key=len, default=self._cohorts)

    def _in_scope(self, term: PodTerm, namespace: str, *, when_unsure: bool) -> bool:
        if namespace in term.namespaces or term.namespace_selector is None:
            return namespace in term.namespaces
        known = self._namespaces.get(namespace)
        if (known is None or known.unreadable) and any(r.key != _NAMESPACE_NAME for r in term.namespace_selector):
            return when_unsure
        return matches(term.namespace_selector, (known.labels if known else {}) | {_NAMESPACE_NAME: namespace})

    def _selects(self, term: PodTerm, shape: Shape, *, when_unsure: bool) -> bool:
        """For a term of the pod that is being placed."""
        # kube-scheduler 1.34 also tries its namespace selector on no labels, so one of only negations takes in all.
        return matches(term.selector, shape.labels) and (
            matches(term.namespace_selector, {}) or self._in_scope(term, shape.namespace, when_unsure=when_unsure)
        )

    def _port_rule(self, port: HostPort, shape: Shape) -> Rule:
        def clashes(cohort: Cohort) -> bool:
            return any(
                (other.port, other.protocol) == (port.port, port.protocol)
                and (other.address == port.address or not other.address or not port.address)
                for other in cohort.shape.host_ports
            )

        census = self._census(port, clashes, self._with_ports)
        held = 0 if shape.preempts else census.preemptible_on
        complaint = f"host port {port.port}/{port.protocol} in use"
        return Rule(lambda: self._index.all ^ (census.levels[0] | held), complaint)

    def _away_from(self, census: Census, key: str, shape: Shape, complaint: str) -> Rule:
        index, topology, preemptible = self._index, self._index.topology(key), census.preemptible_on

        def allowed() -> NodeSet:
            barred = topology.around(census.levels[0])
            if preemptible:
                # Preemption takes its victims only from the node that is being tried.
                barred |= topology.beside(preemptible) if shape.preempts else topology.around(preemptible)
            return index.all ^ barred

        return Rule(allowed, complaint)

    def _anti_affinity_rule(self, term: PodTerm, shape: Shape) -> Rule:
        census = self._census(
            ("avoided", term),
            lambda cohort: self._selects(term, cohort.shape, when_unsure=True),
            self._possibly_matching(term.selector),
        )
        return self._away_from(census, term.topology_key, shape, f"its pod anti-affinity on {term.topology_key}")

    def _repelled_rule(self, term: PodTerm, shape: Shape) -> Rule:
        census = self._census(("held", term), lambda cohort: term in cohort.shape.anti_affinity, self._holders[term])
        return self._away_from(census, term.topology_key, shape, f"another pod's anti-affinity on {term.topology_key}")

    def _affinity_rule(self, shape: Shape) -> Rule:
        terms = shape.affinity

        # The scheduler counts only the pods that match every one of the terms.
        def sought(other: Shape) -> bool:
            return all(self._selects(term, other, when_unsure=False) for term in terms)

        among = self._possibly_matching(terms[0].selector)
        census = self._census(
            ("sought", terms), lambda cohort: cohort.presence is not Presence.AWAITED and sought(cohort.shape), among
        )
        topologies = [self._index.topology(term.topology_key) for term in terms]
        seeks_itself = sought(shape)

        def allowed() -> NodeSet:
            present, nodes = census.levels[0], self._index.all
            is_first = seeks_itself and not any(present & topology.labelled for topology in topologies)
            for topology in topologies:
                nodes &= topology.labelled if is_first else topology.around(present)
            return nodes

        return Rule(allowed, f"its pod affinity on {', '.join(dict.fromkeys(t.topology_key for t in terms))}")

    def _spread_rule(self, shape: Shape, spread: Spread, reach: Reach, untainted: Callable[[], NodeSet]) -> Rule:
        # To the scheduler an empty selector counts no pod, though the new pod itself matches it.
        selector = spread.selector or None

        def counted(cohort: Cohort) -> bool:
            other, is_present = cohort.shape, cohort.presence is Presence.FULL
            return is_present and other.namespace == shape.namespace and matches(selector, other.labels)

        census = self._census(("spread", shape.namespace, selector), counted, self._possibly_matching(selector))
        topologies = [self._index.topology(other.topology_key) for other in shape.spread]

        def eligible() -> NodeSet:
            nodes = reach.selected() if spread.honours_affinity else self._index.all
            for topology in topologies:
                nodes &= topology.labelled
            return nodes & untainted() if spread.honours_taints else nodes

        leeway = spread.max_skew - matches(spread.selector, shape.labels)
        allowed = partial(self._within_skew, spread, leeway, census, eligible)
        return Rule(allowed, f"its topology spread on {spread.topology_key}")

    def _within_skew(self, spread: Spread, leeway: int, census: Census, eligible: Callable[[], NodeSet]) -> NodeSet:
        topology, nodes = self._index.topology(spread.topology_key), eligible()
        levels = [level & nodes for level in census.levels if level]
        shared = [
            (domain, sum((level & domain).bit_count() for level in levels))
            for domain in topology.shared.values()
            if domain & nodes
        ]
        counts = [count for _, count in shared]
        if alone := topology.alone & nodes:
            counts.append(sum(level & alone == alone for level in levels))
        most = leeway + (min(counts, default=0) if len(shared) + alone.bit_count() >= spread.min_domains else 0)
        crowded = sum(domain for domain, count in shared if count > most)
        if 0 <= most < len(levels):
            crowded |= levels[most] & alone
        return topology.labelled ^ crowded
