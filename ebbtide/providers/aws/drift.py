"""Which instances of an Auto Scaling group come from another launch template or configuration than it has now."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ebbtide.providers.aws.clients import Clients, is_denied
from ebbtide.providers.base import ProviderError
from ebbtide.providers.reads import Cache, warn_once

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef as Asg

_VERSION_SECONDS = 60.0
_REFRESHING = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")


@dataclass(frozen=True)
class _Template:
    """A version of a launch template. Its ID or its name may be missing, and its version an alias."""

    id: str
    name: str
    version: str
    # The version is what `$Latest` stood for.
    is_latest: bool = False

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> "_Template":
        version = spec.get("Version") or "$Default"
        return cls(spec.get("LaunchTemplateId", ""), spec.get("LaunchTemplateName", ""), version)

    def __str__(self) -> str:
        return f"version {self.version} of launch template {self.id or self.name}"

    def is_another_than(self, other: "_Template") -> bool:
        # A template that is deleted and made again keeps its name.
        ours, theirs = (self.id, other.id) if self.id and other.id else (self.name, other.name)
        return bool(ours and theirs) and ours != theirs

    def outdates(self, own: "_Template") -> bool:
        if self.is_another_than(own):
            return True
        if not own.version.isdecimal():
            return False
        # EC2's reads lag behind its writes, so an instance may be ahead of the latest version that EC2 admits to.
        return int(own.version) < int(self.version) if self.is_latest else int(own.version) != int(self.version)


class LaunchDrift:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._versions = Cache(self._resolve, _VERSION_SECONDS)

    def find(self, asg: "Asg", members: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
        """The drift of those `members` that have any, under the same keys."""
        name = asg["AutoScalingGroupName"]
        known = {k: m for k, m in members.items() if m.get("LaunchTemplate") or m.get("LaunchConfigurationName")}
        if len(known) < len(members):
            warn_once(
                f"some instances of {name} are not checked for drift: "
                "they were attached, or their launch configuration has been deleted"
            )
        wanted = {key: _templates_for(asg, member.get("InstanceType", "")) for key, member in known.items()}
        found: dict[str, str] = {}
        # The cache only ever clears an instance. One that it accuses may have been launched since it was filled.
        for fresh in (False, True):
            now = self._resolved((template for key in known for template in wanted[key]), fresh=fresh)
            drifts = {key: _drift(member, asg, [now[each] for each in wanted[key]]) for key, member in known.items()}
            found = {key: drift for key, drift in drifts.items() if drift}
            known = {key: known[key] for key in found}
        return {} if found and self._is_refreshing(name) else found

    def _resolved(self, templates: Iterable[_Template], *, fresh: bool) -> dict[_Template, _Template]:
        return {
            each: each if each.id and each.version.isdecimal() else self._versions.get(each, fresh=fresh)
            for each in set(templates)
        }

    def _resolve(self, template: _Template) -> _Template:
        which: dict[str, Any] = (
            {"LaunchTemplateId": template.id} if template.id else {"LaunchTemplateName": template.name}
        )
        with self._clients.calls.reading(str(template)):
            reply = self._clients.ec2.describe_launch_template_versions(Versions=[template.version], **which)
        for found in reply.get("LaunchTemplateVersions", []):
            if number := found.get("VersionNumber"):
                resolved = _Template.of({**found, "Version": str(number)})
                return replace(resolved, is_latest=template.version == "$Latest")
        raise ProviderError(f"EC2 does not list {template}")

    def _is_refreshing(self, name: str) -> bool:
        """A refresh launches from its desired configuration, which the group shows only once it has succeeded."""
        try:
            with self._clients.calls.reading(f"the instance refreshes of {name}"):
                # The newest comes first, and only one runs at a time.
                reply = self._clients.scaling.describe_instance_refreshes(AutoScalingGroupName=name, MaxRecords=1)
        except ProviderError as error:
            if not is_denied(error.__cause__):
                raise
            warn_once(f"the new instances of an instance refresh may be taken for drifted: {error}")
            return False
        return any(each.get("Status") in _REFRESHING for each in reply.get("InstanceRefreshes", []))


def _templates_for(asg: "Asg", instance_type: str) -> list[_Template]:
    """Those from which the group would launch this type now. If it no longer launches the type, all that it has."""
    mixed = asg.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    base, overrides = mixed.get("LaunchTemplateSpecification") or asg.get("LaunchTemplate"), mixed.get("Overrides", [])
    fitting = [each for each in overrides if each.get("InstanceType", instance_type) == instance_type]
    specs = [each.get("LaunchTemplateSpecification") or base for each in fitting or overrides] or [base]
    return [_Template.of(spec) for spec in specs if spec]


def _drift(member: Mapping[str, Any], asg: "Asg", wanted: list[_Template]) -> str:
    own = _Template.of(member["LaunchTemplate"]) if member.get("LaunchTemplate") else None
    origin = own or f"launch configuration {member['LaunchConfigurationName']}"
    if not wanted:
        configuration = asg.get("LaunchConfigurationName")
        if not configuration or configuration == member.get("LaunchConfigurationName"):
            return ""
        return f"comes from {origin}, and its group now uses launch configuration {configuration}"
    if own and not all(template.outdates(own) for template in wanted):
        return ""
    versions = [f"version {template.version}" for template in wanted if own and not template.is_another_than(own)]
    return f"comes from {origin}, and its group now launches {versions[0] if versions else wanted[0]}"
