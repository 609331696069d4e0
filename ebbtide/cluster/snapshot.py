"""The cluster at one moment, from the watch cache or from a dump."""

from dataclasses import dataclass, field

from ebbtide.cluster.objects import Node, Pod


@dataclass
class Snapshot:
    nodes: list[Node] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    # The data of the ConfigMaps that were read, by "namespace/name".
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
