"""What the other pods allow: host ports, pod affinity and anti-affinity, and topology spread."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from ebbtide.cluster.objects import HostPort, Pod, PodTerm, Shape, Spread
from ebbtide.cluster.selectors import Selector, SelectorIndex, matches
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.filters.base import Filter, Rule
from ebbtide.planner.simulation.filters.node_affinity import NodeAffinityFilter
from ebbtide.planner.simulation.nodes import CORDON, HARD_TAINT, NodeIndex, NodeSet, tolerates

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_DELETION_TAINTS = (HARD_TAINT, CORDON)


class PodCounter:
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


class AwaitedPod(Pod, kw_only=True):
    """A pod whose node has yet to come. It keeps other pods away, but evens out no spread and satisfies no affinity."""

    # Any time will do: topology spread ignores a terminating pod.
    deleted: float | None = 0.0


class Cohort:
    """Pods that every rule about other pods treats alike. `sample` is one of them."""

    __slots__ = ("counters", "pods", "preemptible_on", "sample", "shape")

    def __init__(self, sample: Pod) -> None:
        self.shape, self.sample = sample.shape, sample
        # All that have ever been on a node.
        self.pods: list[Pod] = []
        self.counters: list[PodCounter] = []
        self.preemptible_on: NodeSet = 0


class PodAffinityFilter(Filter):
    """Pods are counted only when some pod's rule first asks for them, and the count is kept up to date from then on."""

    def __init__(self, index: NodeIndex, snapshot: Snapshot, by_node: NodeAffinityFilter, locate: Callable[[Pod], int]):
        self._index, self._namespaces, self._node_affinity, self._locate = index, snapshot.namespaces, by_node, locate
        self._cohorts: dict[Hashable, Cohort] = {}
        self._by_label: dict[tuple[str, str], list[Cohort]] = defaultdict(list)
        self._with_ports: list[Cohort] = []
        self._holders: dict[PodTerm, list[Cohort]] = {}
        self._repelling: SelectorIndex[PodTerm] = SelectorIndex()
        self._counters: dict[Hashable, PodCounter] = {}
        self._rules: dict[Shape, list[Rule]] = {}
        # Changes when a new anti-affinity appears, which makes the rules given out so far incomplete.
        self.version = 0

    def cohort(self, pod: Pod) -> Cohort:
        shape = pod.shape
        key = shape if pod.deleted is None else (shape, isinstance(pod, AwaitedPod))
        if cohort := self._cohorts.get(key):
            return cohort
        cohort = self._cohorts[key] = Cohort(pod)
        for label in shape.labels.items():
            self._by_label[label].append(cohort)
        if shape.host_ports:
            self._with_ports.append(cohort)
        for term in dict.fromkeys(shape.anti_affinity):
            if term not in self._holders:
                self._repelling.add(term.selector, term)
                self._rules, self.version = {}, self.version + 1
            self._holders.setdefault(term, []).append(cohort)
        cohort.counters = [counter for counter in self._counters.values() if counter.describes(cohort)]
        return cohort

    def rules(self, pod: Pod) -> list[Rule]:
        shape = pod.shape
        if (rules := self._rules.get(shape)) is None:
            rules = self._rules[shape] = [self._port_rule(port, shape) for port in shape.host_ports]
            if shape.affinity:
                rules.append(self._affinity_rule(shape))
            rules += [self._anti_affinity_rule(term, shape) for term in shape.anti_affinity]
            rules += [
                self._repelled_rule(term, shape)
                for term in self._repelling.matching(shape.labels)
                if self._in_scope(term, shape.namespace, when_unsure=True)
            ]
            rules += [self._spread_rule(shape, spread) for spread in shape.spread]
        return rules

    def move(self, pod: Pod, source: int, target: int) -> None:
        for counter in self.cohort(pod).counters:
            if source >= 0:
                counter.remove(source)
            if target >= 0:
                counter.add(target)

    def _counter(self, key: Hashable, describes: Callable[[Cohort], bool], among: Iterable[Cohort]) -> PodCounter:
        if key not in self._counters:
            counter = self._counters[key] = PodCounter(describes)
            for cohort in filter(describes, among):
                cohort.counters.append(counter)
                counter.preemptible_on |= cohort.preemptible_on
                for number in map(self._locate, cohort.pods):
                    if number >= 0:
                        counter.add(number)
        return self._counters[key]

    def _possibly_matching(self, selector: Selector | None) -> Iterable[Cohort]:
        narrowed = (
            [cohort for value in set(rule.values) for cohort in self._by_label.get((rule.key, value), ())]
            for rule in selector or ()
            if rule.operator == "In"
        )
        return min(narrowed, key=len, default=self._cohorts.values())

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

        counter = self._counter(port, clashes, self._with_ports)
        held = 0 if shape.preempts else counter.preemptible_on
        complaint = f"host port {port.port}/{port.protocol} in use"
        return Rule(lambda: self._index.all ^ (counter.levels[0] | held), complaint)

    def _away_from(self, counter: PodCounter, key: str, shape: Shape, complaint: str) -> Rule:
        index, topology, preemptible = self._index, self._index.topology(key), counter.preemptible_on

        def allowed() -> NodeSet:
            barred = topology.around(counter.levels[0])
            if preemptible:
                # Preemption takes its victims only from the node that is being tried.
                barred |= topology.beside(preemptible) if shape.preempts else topology.around(preemptible)
            return index.all ^ barred

        return Rule(allowed, complaint)

    def _anti_affinity_rule(self, term: PodTerm, shape: Shape) -> Rule:
        counter = self._counter(
            ("avoided", term),
            lambda cohort: self._selects(term, cohort.shape, when_unsure=True),
            self._possibly_matching(term.selector),
        )
        return self._away_from(counter, term.topology_key, shape, f"its pod anti-affinity on {term.topology_key}")

    def _repelled_rule(self, term: PodTerm, shape: Shape) -> Rule:
        counter = self._counter(("held", term), lambda cohort: term in cohort.shape.anti_affinity, self._holders[term])
        return self._away_from(counter, term.topology_key, shape, f"another pod's anti-affinity on {term.topology_key}")

    def _affinity_rule(self, shape: Shape) -> Rule:
        terms = shape.affinity

        # The scheduler counts only the pods that match every one of the terms.
        def sought(other: Shape) -> bool:
            return all(self._selects(term, other, when_unsure=False) for term in terms)

        among = self._possibly_matching(terms[0].selector)
        counter = self._counter(
            ("sought", terms), lambda cohort: not isinstance(cohort.sample, AwaitedPod) and sought(cohort.shape), among
        )
        topologies = [self._index.topology(term.topology_key) for term in terms]
        seeks_itself = sought(shape)

        def allowed() -> NodeSet:
            present, nodes = counter.levels[0], self._index.all
            is_first = seeks_itself and not any(present & topology.labelled for topology in topologies)
            for topology in topologies:
                nodes &= topology.labelled if is_first else topology.around(present)
            return nodes

        return Rule(allowed, f"its pod affinity on {', '.join(dict.fromkeys(t.topology_key for t in terms))}")

    def _spread_rule(self, shape: Shape, spread: Spread) -> Rule:
        # To the scheduler an empty selector counts no pod, though the new pod itself matches it.
        selector = spread.selector or None

        def counted(cohort: Cohort) -> bool:
            other, is_present = cohort.shape, cohort.sample.deleted is None
            return is_present and other.namespace == shape.namespace and matches(selector, other.labels)

        counter = self._counter(("spread", shape.namespace, selector), counted, self._possibly_matching(selector))
        topologies = [self._index.topology(other.topology_key) for other in shape.spread]
        by_node = self._node_affinity.eligible(shape)
        ignores_deletion = all(tolerates(shape.tolerations, taint) for taint in _DELETION_TAINTS)

        def eligible() -> NodeSet:
            nodes = by_node.selected() if spread.honours_affinity else self._index.all
            for topology in topologies:
                nodes &= topology.labelled
            if spread.honours_taints:
                nodes &= by_node.tolerated() if ignores_deletion else by_node.tolerated() & ~self._index.deleting
            return nodes

        leeway = spread.max_skew - matches(spread.selector, shape.labels)
        return Rule(
            lambda: self._within_skew(spread, leeway, counter, eligible()),
            f"its topology spread on {spread.topology_key}",
        )

    def _within_skew(self, spread: Spread, leeway: int, counter: PodCounter, nodes: NodeSet) -> NodeSet:
        topology = self._index.topology(spread.topology_key)
        levels = [level & nodes for level in counter.levels if level]
        domains = [domain for domain in topology.shared.values() if domain & nodes]
        shared = [(domain, sum((level & domain).bit_count() for level in levels)) for domain in domains]
        counts = [count for _, count in shared]
        if alone := topology.alone & nodes:
            counts.append(sum(level & alone == alone for level in levels))
        most = leeway + (min(counts, default=0) if len(shared) + alone.bit_count() >= spread.min_domains else 0)
        crowded = sum(domain for domain, count in shared if count > most)
        if 0 <= most < len(levels):
            crowded |= levels[most] & alone
        return topology.labelled ^ crowded
