"""Which instances of a managed instance group come from an instance template that it no longer has.

A group lists only the template that it intends for an instance. The instance's own metadata names the real one.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from google.cloud import compute_v1 as compute

from ebbtide.providers.gce.clients import ONCE, Clients
from ebbtide.providers.gce.template import TEMPLATE_URL

# The names go into the URL, at up to 63 characters each.
_NAMES_A_REQUEST = 50
# An instance that is not on its intended template may be updated in place at any moment, with no change in the list.
_UNSETTLED_SECONDS = 60.0


class _Template(NamedTuple):
    """Without the project, which a group gives by ID and an instance by number."""

    region: str
    name: str

    def __str__(self) -> str:
        return f"{self.name} in {self.region}" if self.region else self.name


class _Sighting(NamedTuple):
    """What the group lists of an instance. Recreating or updating the instance changes some of it."""

    name: str
    id: int
    intended: _Template | None
    action: str


class _Origin(NamedTuple):
    template: _Template | None
    expires: float


class TemplateDrift:
    def __init__(self, clients: Clients, clock: Callable[[], float] = time.monotonic) -> None:
        self._clients, self._clock = clients, clock
        # By group, of the instances that it last listed.
        self._origins: dict[tuple[str, str, str], dict[_Sighting, _Origin]] = {}

    def find(
        self,
        project: str,
        zone: str,
        manager: compute.InstanceGroupManager,
        members: Mapping[str, compute.ManagedInstance],
    ) -> dict[str, str]:
        """The drift of those `members` that have any, under the same keys. Their keys end in their names."""
        # `versions` overrides the group's own template. A canary has a size, and the version without one has the rest.
        versions = sorted(manager.versions, key=lambda version: "target_size" in version)
        wanted = [_template(version.instance_template) for version in versions] or [
            _template(manager.instance_template)
        ]
        if None in wanted:
            return {}
        sightings = {
            key: _Sighting(key.rpartition("/")[2], m.id, _template(m.version.instance_template), m.current_action)
            for key, m in members.items()
        }
        origins = self._origins_of(project, zone, manager.name, list(sightings.values()))
        return {
            key: f"comes from instance template {own}, and its group now launches {wanted[0]}"
            for key, sighting in sightings.items()
            if sighting in origins and (own := origins[sighting].template) and own not in wanted
        }

    def _origins_of(self, project: str, zone: str, group: str, sightings: list[_Sighting]) -> dict[_Sighting, _Origin]:
        now, before = self._clock(), self._origins.get((project, zone, group), {})
        origins = {each: before[each] for each in sightings if each in before and now < before[each].expires}
        # Stored before it is filled, so that a failure midway loses no answer.
        self._origins[project, zone, group] = origins
        unknown = [each for each in sightings if each not in origins]
        for start in range(0, len(unknown), _NAMES_A_REQUEST):
            batch = {each.name: each for each in unknown[start : start + _NAMES_A_REQUEST]}
            request = {"project": project, "zone": zone, "filter": f'name eq "{"|".join(batch)}"'}
            with self._clients.calls.reading(f"which templates the instances of {group} come from"):
                instances = list(self._clients.get(compute.InstancesClient).list(request, **ONCE))
            for instance in instances:
                if (sighting := batch.get(instance.name)) and sighting.id in (0, instance.id):
                    urls = (item.value for item in instance.metadata.items if item.key == "instance-template")
                    own = _template(next(urls, ""))
                    is_settled = own is None or own == sighting.intended
                    origins[sighting] = _Origin(own, math.inf if is_settled else now + _UNSETTLED_SECONDS)
        return origins


def _template(url: str) -> _Template | None:
    parts = TEMPLATE_URL.search(url)
    return _Template(parts[2] or "", parts[3]) if parts else None
