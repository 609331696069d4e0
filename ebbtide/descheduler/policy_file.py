"""Reads a descheduler v1alpha2 policy. What ebbtide can't honour is refused, never skipped."""

import os
import re
from typing import Annotated, Literal

import msgspec

from ebbtide.descheduler.sections import Count, Section
from ebbtide.documents import Malformed, parse_document
from ebbtide.files import naming, read_document
from ebbtide.planner.rebalance.policy import (
    CRITICAL_PRIORITY,
    DEFAULT_PROTECTIONS,
    Evictor,
    Policy,
    Profile,
    Protection,
)
from ebbtide.settings.spellings import go_duration

API_VERSION = "descheduler/v1alpha2"

_EVICTOR, _STRATEGY = "DefaultEvictor", "LowNodeUtilization"
# Kubernetes keeps the names without a domain for itself.
_RESOURCE = re.compile(
    r"cpu|memory|pods|ephemeral-storage|hugepages-[0-9]+[KMG]i|attachable-volumes-\S+|[a-z0-9.-]+/[\w.-]+", re.ASCII
)
# The plugin that each extension point may enable. The descheduler's source and its README spell two of them apart.
_EXTENSION_POINTS = {
    "balance": _STRATEGY,
    "deschedule": None,
    "filter": _EVICTOR,
    "preevictionfilter": _EVICTOR,
    "preEvictionFilter": _EVICTOR,
    "presort": None,
    "preSort": None,
    "sort": None,
}
# Each of the older switches turns one protection from its default to the opposite.
_SWITCHES = {
    "evictLocalStoragePods": Protection.LOCAL_STORAGE,
    "evictDaemonSetPods": Protection.DAEMON_SET,
    "evictSystemCriticalPods": Protection.CRITICAL,
    "evictFailedBarePods": Protection.FAILED_BARE,
    "ignorePvcPods": Protection.PVCS,
    "ignorePodsWithoutPDB": Protection.NO_PDB,
}


def read_policy(path: str | os.PathLike[str]) -> Policy:
    """The policy in a file, bare or inside the manifest of its ConfigMap."""
    document = read_document(path)
    with naming(os.fspath(path)):
        if isinstance(document, dict) and document.get("kind") == "ConfigMap":
            return _from_config_map(Section(document).take("data", dict[str, str], {}))
        return parse_policy(document)


def parse_policy(document: object) -> Policy:
    if document is None:
        raise Malformed("is empty; expected a DeschedulerPolicy")
    top = Section(document)
    for key, expected in (("kind", "DeschedulerPolicy"), ("apiVersion", API_VERSION)):
        if (found := top.take(key, str, "")) != expected:
            raise top.wrong(f"expected {expected}, found {repr(found) if found else 'none':.80}", key)
    _refuse_other_plugins(Section(document))
    top.take("metadata", dict)
    collector = top.section("metricsCollector")
    for section, key, kind in (
        (collector, "enabled", bool),
        (top, "metricsProviders", list),
        (top, "evictionFailureEventNotification", bool),
    ):
        if section.take(key, kind):
            raise section.wrong("this option is not supported", key)
    collector.finish()
    policy = Policy(
        profiles=tuple(filter(None, map(_profile, top.sections("profiles")))),
        nodes=top.written_selector("nodeSelector"),
        per_node=top.take("maxNoOfPodsToEvictPerNode", Count),
        per_namespace=top.take("maxNoOfPodsToEvictPerNamespace", Count),
        total=top.take("maxNoOfPodsToEvictTotal", Count),
        grace_seconds=top.take("gracePeriodSeconds", Annotated[int, msgspec.Meta(ge=0, lt=2**31)]),
    )
    top.finish()
    if not policy.profiles:
        raise top.wrong(f"none lists {_STRATEGY} under plugins.balance.enabled, so nothing would be done", "profiles")
    return policy


def _from_config_map(data: dict[str, str]) -> Policy:
    names = [name for name, text in data.items() if "DeschedulerPolicy" in text]
    if len(names) != 1:
        raise Malformed(f"data: expected one entry that holds a DeschedulerPolicy, found {len(names)}")
    try:
        return parse_policy(parse_document(data[names[0]]))
    except Malformed as error:
        raise Malformed(f"data[{names[0]!r}]: {error}") from None


def _refuse_other_plugins(top: Section) -> None:
    """Names them all, each at its first place, so that one edit can mend the file."""
    places: dict[str, str] = {}
    for profile in top.sections("profiles"):
        plugins = profile.section("plugins")
        for section in [plugins.section(point) for point in list(plugins.unread) if point in _EXTENSION_POINTS]:
            for index, plugin in enumerate(section.take("enabled", list[str], [])):
                places.setdefault(plugin, section.place_of(f"enabled[{index}]"))
        for entry in profile.sections("pluginConfig"):
            places.setdefault(entry.take("name", str, ""), entry.place)
    if others := [(plugin, place) for plugin, place in places.items() if plugin not in (_EVICTOR, _STRATEGY)]:
        (plugin, place), *rest = others
        more = "".join(f", nor is {plugin!r:.80} ({place})" for plugin, place in rest)
        raise Malformed(
            f"{place}: the plugin {plugin!r:.80} is not supported{more}; ebbtide has {_STRATEGY} and {_EVICTOR}"
        )


def _profile(section: Section) -> Profile | None:
    name = section.take("name", str, section.place)
    enabled = _strategy_is_enabled(section.section("plugins"))
    arguments: dict[str, Section] = {}
    for entry in section.sections("pluginConfig"):
        plugin = entry.take("name", str, "")
        if plugin in arguments:
            raise entry.wrong(f"{plugin} is configured twice in this profile")
        arguments[plugin] = entry.section("args")
        for key in ("apiVersion", "kind"):
            arguments[plugin].take(key, str)
        entry.finish()
    section.finish()
    evictor = _evictor(arguments[_EVICTOR]) if _EVICTOR in arguments else Evictor()
    profile = _strategy(name, arguments[_STRATEGY], evictor) if _STRATEGY in arguments else None
    if enabled and not profile:
        raise section.wrong(f"{_STRATEGY} is enabled, and needs an entry with its thresholds", "pluginConfig")
    return profile if enabled else None


def _strategy_is_enabled(plugins: Section) -> bool:
    found = False
    for point, allowed in _EXTENSION_POINTS.items():
        section = plugins.section(point)
        disabled = section.take("disabled", list[str], [])
        for index, plugin in enumerate(section.take("enabled", list[str], [])):
            place = f"enabled[{index}]"
            if plugin != allowed:
                raise section.wrong(f"{plugin} belongs under {'balance' if plugin == _STRATEGY else 'filter'}", place)
            if plugin in disabled:
                raise section.wrong(f"{plugin} is both enabled and disabled", place)
            found |= plugin == _STRATEGY
        section.finish()
    plugins.finish()
    return found


def _strategy(name: str, arguments: Section, evictor: Evictor) -> Profile:
    namespaces, limits = arguments.section("evictableNamespaces"), arguments.section("evictionLimits")
    if namespaces.take("include", list[str]):
        raise namespaces.wrong(f"{_STRATEGY} takes only exclude", "include")
    profile = Profile(
        name=name,
        thresholds=_percentages(arguments.section("thresholds")),
        targets=_percentages(arguments.section("targetThresholds")),
        deviation=arguments.take("useDeviationThresholds", bool, False),
        number_of_nodes=arguments.take("numberOfNodes", int, 0),
        excluded_namespaces=namespaces.take("exclude", frozenset[str], frozenset()),
        per_node=limits.take("node", Count),
        evictor=evictor,
    )
    for section in (namespaces, limits, arguments):
        section.finish()
    for key, percentages in (("thresholds", profile.thresholds), ("targetThresholds", profile.targets)):
        if not percentages:
            raise arguments.wrong("needs a percentage for at least one resource", key)
    for resource in sorted(profile.thresholds.keys() | profile.targets.keys()):
        if resource not in profile.thresholds or resource not in profile.targets:
            raise arguments.wrong(f"{resource!r} must be in both thresholds and targetThresholds, or in neither")
        if profile.thresholds[resource] > profile.targets[resource] and not profile.deviation:
            raise arguments.wrong("is above its value in targetThresholds", f"thresholds.{resource}")
    return profile


def _percentages(section: Section) -> dict[str, float]:
    for resource in section.unread:
        if not _RESOURCE.fullmatch(resource):
            known = "cpu, memory, pods, ephemeral-storage, hugepages-SIZE, or a name with a domain, as nvidia.com/gpu"
            raise section.wrong(f"no node has such a resource; expected {known}", resource)
    percentage = Annotated[float, msgspec.Meta(ge=0, le=100)]
    return {resource: section.take(resource, percentage) for resource in list(section.unread)}


def _evictor(arguments: Section) -> Evictor:
    protections, storage_classes = _protections(arguments)
    destinations = arguments.written_selector("nodeSelector")
    age = arguments.take("minPodAge", str)
    try:
        min_pod_age = None if age is None else go_duration(age)
    except ValueError as error:
        raise arguments.wrong(str(error), "minPodAge") from None
    evictor = Evictor(
        protections=protections,
        storage_classes=storage_classes,
        priority_threshold=_priority_threshold(arguments.section("priorityThreshold")),
        pods=arguments.label_selector("labelSelector"),
        namespaces=arguments.label_selector("namespaceLabelSelector"),
        # The descheduler reads this nodeSelector only to pick the nodes for nodeFit.
        destinations=destinations if arguments.take("nodeFit", bool) else (),
        min_replicas=arguments.take("minReplicas", Count, 0),
        min_pod_age=min_pod_age,
        no_eviction_is_mandatory=arguments.take("noEvictionPolicy", Literal["", "Preferred", "Mandatory"])
        == "Mandatory",
    )
    arguments.finish()
    return evictor


def _priority_threshold(section: Section) -> int | str:
    name: str = section.take("name", str, "")
    value: int | None = section.take("value", Annotated[int, msgspec.Meta(le=CRITICAL_PRIORITY)])
    section.finish()
    if name and value is not None:
        raise section.wrong("takes a name or a value, not both")
    return name or (CRITICAL_PRIORITY if value is None else value)


def _protections(arguments: Section) -> tuple[frozenset[Protection], frozenset[str]]:
    switched = [key for key in _SWITCHES if arguments.take(key, bool)]
    section = arguments.section("podProtections")
    listed: list[Protection] = []
    extras = frozenset(Protection) - DEFAULT_PROTECTIONS
    for key, allowed in (("defaultDisabled", DEFAULT_PROTECTIONS), ("extraEnabled", extras)):
        for index, name in enumerate(section.take(key, list[str], [])):
            if name not in allowed:
                raise section.wrong(f"{name!r:.80} is not one of {', '.join(sorted(allowed))}", f"{key}[{index}]")
            if name in listed:
                raise section.wrong(f"{name} is listed twice", f"{key}[{index}]")
            listed.append(Protection(name))
    if switched and listed:
        raise arguments.wrong("can't be used together with podProtections", switched[0])
    storage_classes = _storage_classes(section.section("config"))
    section.finish()
    return DEFAULT_PROTECTIONS.symmetric_difference(listed or [_SWITCHES[key] for key in switched]), storage_classes


def _storage_classes(config: Section) -> frozenset[str]:
    pvcs = config.section(Protection.PVCS)
    names = set()
    for entry in pvcs.sections("protectedStorageClasses"):
        if not (name := entry.take("name", str)):
            raise entry.wrong("needs a name")
        entry.finish()
        names.add(name)
    pvcs.finish()
    config.finish()
    return frozenset(names)
