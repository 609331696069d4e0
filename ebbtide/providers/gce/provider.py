"""Zonal managed instance groups of Google Compute Engine."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from google.auth.credentials import Credentials
from google.cloud import compute_v1 as compute

from ebbtide.cluster.objects import Node
from ebbtide.errors import EbbtideError
from ebbtide.providers import declarations
from ebbtide.providers.base import Busy, Group, Guard, Instance, InstanceState, ProviderError, Target, Underway, by_key
from ebbtide.providers.calls import check_size, check_unchanged, one_line, still_to_delete
from ebbtide.providers.configuration import bad_discovery, discovery_terms, named_groups
from ebbtide.providers.drift import DriftReader
from ebbtide.providers.gce.clients import ONCE, TIMEOUT_SECONDS, Clients, is_busy_status
from ebbtide.providers.gce.drift import TemplateDrift
from ebbtide.providers.gce.template import TEMPLATE_URL, build_template, options_of
from ebbtide.providers.reads import Cache, GroupCache, read_each
from ebbtide.settings import Settings

_URL = re.compile(r"(?:https://\S+/)?projects/([^/]+)/zones/([^/]+)/instanceGroup(?:Manager)?s/([^/]+)")
_DISCOVERY = "mig:namePrefix=PREFIX,min=0,max=10"
_OPERATION_SECONDS, _OPERATION_PAUSE = 20.0, 0.5
# An instance template cannot be edited, only replaced.
_INSTANCE_TEMPLATE_SECONDS = 3600.0
_STATES = dict.fromkeys(("CREATING", "CREATING_WITHOUT_RETRIES", "RECREATING"), InstanceState.CREATING)
_STATES |= dict.fromkeys(("DELETING", "ABANDONING"), InstanceState.DELETING)
# The standby pool, which does not count towards the target size.
_OUTSIDE = ("STOPPED", "SUSPENDED")
_OFF = ("STOPPED", "SUSPENDED", "TERMINATED")
_BUSY_CODES = ("RATE_LIMIT_EXCEEDED", "RESOURCE_OPERATION_RATE_EXCEEDED", "RESOURCE_NOT_READY")


@dataclass(frozen=True)
class _Address:
    project: str
    zone: str
    name: str

    @classmethod
    def of(cls, url: str) -> "_Address":
        if not (parts := _URL.fullmatch(url)):
            raise ProviderError(f"{url} is not a zonal group's URL, such as {cls('PROJECT', 'ZONE', 'NAME').id}")
        return cls(*parts.groups())

    @property
    def id(self) -> str:
        """As Cluster Autoscaler spells it, in metrics and to the priority expander."""
        return f"https://www.googleapis.com/compute/v1/projects/{self.project}/zones/{self.zone}/instanceGroups/{self.name}"

    @property
    def fields(self) -> dict[str, object]:
        return {"project": self.project, "zone": self.zone, "instance_group_manager": self.name}


class Gce:
    max_batch = 1000
    # Four time-outs: connecting and the reply, both for the request and for the last poll of its operation.
    call_seconds = 4 * TIMEOUT_SECONDS + _OPERATION_SECONDS
    settle_seconds = 60.0

    def __init__(self, settings: Settings, credentials: Credentials | None = None) -> None:
        self._named = {_Address.of(url).id: bounds for url, bounds in named_groups(settings.nodes).items()}
        self._prefixes = [_prefix(spec) for spec in settings.node_group_auto_discovery]
        self._clients = Clients(settings.cloud_config, credentials)
        self._calls = self._clients.calls
        self._groups = GroupCache(self._list, self.read)
        self._instance_templates = Cache(self._read_instance_template, _INSTANCE_TEMPLATE_SECONDS)
        self._drift = DriftReader() if settings.replace_drifted_nodes else None
        self._template_drift = TemplateDrift(self._clients)

    def groups(self, *, fresh: bool = False) -> list[Group]:
        return self._groups.get(fresh=fresh)

    def read(self, group_id: str) -> Group:
        address = _Address.of(group_id)
        return self._group(address, self._manager(address))

    def template(self, group_id: str) -> Node | None:
        address = _Address.of(group_id)
        template = self._instance_template(self._manager(address))
        name = template.properties.machine_type.rpartition("/")[2]
        with self._calls.reading(f"the machine type {name}"):
            types = self._clients.get(compute.MachineTypesClient)
            machine = types.get(project=address.project, zone=address.zone, machine_type=name, **ONCE)
        return build_template(group_id, address.zone, template, machine)

    def gpu_label(self) -> str:
        return "cloud.google.com/gke-accelerator"

    def delete(self, group: Group, targets: Sequence[Target], guard: Guard) -> dict[str, str]:
        wanted, errors = still_to_delete(group, targets, self.max_batch)
        if not wanted:
            return errors
        address, action = _Address.of(group.id), f"delete instances of {group.id}"
        urls = [f"zones/{address.zone}/instances/{target.instance_id.rpartition('/')[2]}" for target in wanted]
        # Otherwise one instance that vanished a moment ago would fail them all.
        body = {"instances": urls, "skip_instances_on_validation_error": True}
        request = address.fields | {"instance_group_managers_delete_instances_request_resource": body}
        with self._calls.changing(action, guard):
            operation = self._managers.delete_instances_unary(request, **ONCE)
        # The operation exists and may run at any time, so only its own failure lets the nodes be untainted.
        with suppress(ProviderError):
            operation = self._finished(address, operation, action)
        _check(operation, action)
        return errors if operation.status == compute.Operation.Status.DONE else Underway(errors, operation.name)

    def failure(self, group_id: str, operation: str) -> str:
        found = self._operation(_Address.of(group_id), operation, f"delete instances of {group_id}")
        return _failure(found.error.errors) if found.status == compute.Operation.Status.DONE else ""

    def resize(self, group: Group, size: int, guard: Guard) -> None:
        check_size(group, size)
        if size == group.target_size:
            return
        address, action = _Address.of(group.id), f"resize {group.id}"
        # The size is read before the instances, so what looks like surge may be somebody else's increase.
        if size < max(group.target_size, group.live):
            now = self.read(group.id)
            check_unchanged(group, now.target_size)
            check_size(now, size)
        with self._calls.changing(action, guard):
            operation = self._managers.resize_unary(address.fields | {"size": size}, **ONCE)
        _check(self._finished(address, operation, action), action)

    def rivals(self) -> list[str]:
        managers = self._discover() | {group_id: self._manager(_Address.of(group_id)) for group_id in self._named}
        return [
            f"a Compute Engine autoscaler resizes {address.name}. Remove it with: gcloud compute instance-groups "
            f"managed stop-autoscaling {address.name} --zone {address.zone} --project {address.project}"
            for address in (_Address.of(group_id) for group_id, each in managers.items() if each.status.autoscaler)
        ]

    @property
    def _managers(self) -> compute.InstanceGroupManagersClient:
        return self._clients.get(compute.InstanceGroupManagersClient)

    def _list(self) -> list[Group]:
        found = self._discover()

        def read(group_id: str) -> Group:
            address = _Address.of(group_id)
            return self._group(address, found[group_id] if group_id in found else self._manager(address), self._drift)

        return read_each([*self._named, *found], read)

    def _discover(self) -> dict[str, compute.InstanceGroupManager]:
        if not self._prefixes:
            return {}
        project, zone = self._clients.home()
        with self._calls.reading(f"the managed instance groups in {zone}"):
            managers = list(self._managers.list(project=project, zone=zone, **ONCE))
        addressed = {_Address(project, zone, manager.name): manager for manager in managers}
        return {address.id: manager for address, manager in addressed.items() if self._bounds(address)}

    def _bounds(self, address: _Address) -> tuple[int, int] | None:
        if address.id in self._named:
            return self._named[address.id]
        matching = [bounds for pattern, bounds in self._prefixes if pattern.match(address.name)]
        return matching[-1] if matching and (address.project, address.zone) == self._clients.home() else None

    def _manager(self, address: _Address) -> compute.InstanceGroupManager:
        with self._calls.reading(address.id):
            return self._managers.get(address.fields, **ONCE)

    def _group(
        self, address: _Address, manager: compute.InstanceGroupManager, drift: DriftReader | None = None
    ) -> Group:
        if not (bounds := self._bounds(address)):
            raise ProviderError(f"{address.id} is not among the groups that ebbtide was given")
        with self._calls.reading(f"the instances of {address.id}"):
            members = list(self._managers.list_managed_instances(address.fields, **ONCE))
        listed = [(_instance(address, member), member) for member in members if member.target_status not in _OUTSIDE]
        options = options_of(address.id, self._instance_template(manager))
        group = Group(address.id, *bounds, manager.target_size, by_key(each for each, _ in listed), options)
        if drift is None:
            return group
        running = {each.id: member for each, member in listed if each.state is InstanceState.RUNNING}
        return drift.add_to(group, lambda: self._template_drift.find(address.project, address.zone, manager, running))

    def _instance_template(self, manager: compute.InstanceGroupManager) -> compute.InstanceTemplate:
        # A canary version has a size of its own, and a scale-up goes to the version without one.
        urls = [version.instance_template for version in manager.versions if "target_size" not in version]
        return self._instance_templates.get(next(iter(urls), manager.instance_template))

    def _read_instance_template(self, url: str) -> compute.InstanceTemplate:
        if not (parts := TEMPLATE_URL.search(url)):
            raise ProviderError(f"{url!r} is not an instance template")
        project, region, name = parts.groups()
        with self._calls.reading(f"the instance template {name}"):
            if region:
                regional = self._clients.get(compute.RegionInstanceTemplatesClient)
                return regional.get(project=project, region=region, instance_template=name, **ONCE)
            templates = self._clients.get(compute.InstanceTemplatesClient)
            return templates.get(project=project, instance_template=name, **ONCE)

    def _finished(self, address: _Address, operation: compute.Operation, action: str) -> compute.Operation:
        """DONE means that the group has scheduled the work. No failure here proves that nothing happened."""
        deadline = time.monotonic() + _OPERATION_SECONDS
        while operation.status != compute.Operation.Status.DONE:
            time.sleep(_OPERATION_PAUSE)
            if time.monotonic() > deadline:
                raise ProviderError(f"the operation {operation.name}, to {action}, has not finished")
            operation = self._operation(address, operation.name, action)
        return operation

    def _operation(self, address: _Address, name: str, action: str) -> compute.Operation:
        with self._calls.reading(f"the outcome of the operation to {action}"):
            operations = self._clients.get(compute.ZoneOperationsClient)
            return operations.get(project=address.project, zone=address.zone, operation=name, **ONCE)


def _check(operation: compute.Operation, action: str) -> None:
    if errors := operation.error.errors:
        status, why = operation.http_error_status_code, _failure(errors)
        is_busy = is_busy_status(status, why) or all(each.code in _BUSY_CODES for each in errors)
        raise (Busy if is_busy else ProviderError)(f"cannot {action}: {why}")


def _prefix(spec: str) -> tuple[re.Pattern[str], tuple[int, int]]:
    terms = {"min": "0"} | discovery_terms(spec, "mig:", _DISCOVERY)
    if terms.keys() != {"namePrefix", "min", "max"} or not terms["namePrefix"]:
        raise bad_discovery(spec, _DISCOVERY)
    try:
        pattern = re.compile(f"{terms['namePrefix']}.+")
    except re.error as error:
        raise EbbtideError(f"--node-group-auto-discovery={spec}: the prefix is a bad pattern: {error}") from None
    return pattern, declarations.bounds(f"--node-group-auto-discovery={spec}", terms["min"], terms["max"])


def _instance(address: _Address, member: compute.ManagedInstance) -> Instance:
    name = member.name or member.instance.rpartition("/")[2]
    state = _STATES.get(member.current_action, InstanceState.RUNNING)
    # The errors of an earlier attempt stay listed after a later one has started the machine.
    failed = state is InstanceState.CREATING and member.instance_status != "RUNNING"
    error = _failure(member.last_attempt.errors.errors) if failed else ""
    stopped = member.current_action == "NONE" and member.instance_status in _OFF
    return Instance(f"gce://{address.project}/{address.zone}/{name}", state, error, stopped)


def _failure(errors: Sequence[compute.Errors]) -> str:
    return one_line("; ".join(f"{error.code}: {error.message}" for error in errors))
