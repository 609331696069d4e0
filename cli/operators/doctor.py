"""`ebbtide doctor`: check all that ebbtide depends on, and say how to fix what is wrong. The checks only read."""

import argparse
import dataclasses
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

import msgspec

from cli import output
from cli.basis import Basis, Source
from cli.operators import options, rivals, stored_loop
from cli.operators.buffer_checks import check_buffers
from cli.operators.device_checks import check_devices
from cli.operators.findings import Finding, Status
from cli.operators.group_checks import check_listing, match_instances
from cli.operators.opening import missing_file, open_database
from cli.operators.price_checks import check_prices, flag_that_needs_prices
from cli.operators.stored_loop import StoredLoop
from cli.output import Cell, Screen, Styled, counted
from ebbtide.cluster import api, kinds, permissions
from ebbtide.cluster.client import Client, connect
from ebbtide.cluster.objects import Node
from ebbtide.descheduler.policy_file import read_policy
from ebbtide.errors import EbbtideError
from ebbtide.prices.lookup import PriceList
from ebbtide.prices.price_file import read_price_file
from ebbtide.providers.base import Group, Provider, instance_key
from ebbtide.providers.registry import open_provider
from ebbtide.settings import Settings, locations, stored
from models import actions, loops
from models.loop_setup import LoopSetup
from models.states import Mode
from models.tables import Loop
from workers.engine.broker import check_redis

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_PROBE_SECONDS = 10.0
_NO_CLUSTER = Finding(Status.SKIPPED, "the cluster cannot be reached")
_DURING_A_DRY_RUN = "leave it as it is for now, since a dry run acts on nothing; `doctor --dry-run=false` has the fix"
# A loop that stands by stores nothing, so after the switch from a dry run the basis is still that dry run.
_AFTER_A_DRY_RUN = "the dry run has stopped; if ebbtide is to act now, `doctor --dry-run=false` has the fix"
_AT_THE_SWITCH = "when ebbtide takes over, and not during its dry run"
# Not --cloud-config, which names no provider, and which the chart gives to every command in its pods.
_PROVIDER_FLAGS = {"cloud_provider", "nodes", "node_group_auto_discovery"}
_STYLES = {Status.OK: "green", Status.NOTE: "yellow", Status.PROBLEM: "bold red", Status.SKIPPED: "dim"}

add_arguments = options.add_output


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    checkup = Checkup(settings, arguments.given)
    findings = checkup.run()
    problems = sum(finding.status is Status.PROBLEM for _, finding in findings)
    if arguments.output == "json":
        checks = [{"check": name, **dataclasses.asdict(finding)} for name, finding in findings]
        output.write_json({"checks": checks, "basis": checkup.basis.as_json()})
        return int(problems > 0)
    rows: list[list[Cell]] = []
    for name, finding in findings:
        rows.append([name, Styled(finding.status, _STYLES[finding.status]), finding.detail])
        if finding.fix:
            rows.append(["", Styled("  fix:", "dim"), finding.fix])
    screen = Screen()
    screen.table([], rows)
    checkup.basis.show(screen)
    screen.heading(f"Found {counted(problems, 'problem')}." if problems else "Found no problem.")
    return int(problems > 0)


class Checkup:
    """Runs the checks in order, and keeps the connections that earlier ones made for the later ones."""

    def __init__(self, settings: Settings, given: Collection[str]) -> None:
        self._settings, self._given = settings, given
        self.basis = Basis(Source.FLAGS, notes=("no flags of a loop of this cluster were found",))
        # What the checks so far have found to work.
        self._client: Client | None = None
        self._provider: Provider | None = None
        self._nodes: list[Node] | None = None
        self._loop: StoredLoop | None = None
        self._setup: LoopSetup | None = None
        self._groups: list[Group] = []
        self._own_holder, self._known_cluster = "", ""
        self._is_unused, self._only_dry_run_runs = False, False

    def run(self) -> list[tuple[str, Finding]]:
        checks: dict[str, tuple[Callable[[], Iterator[Finding]], str]] = {
            "database": (self._database, "check --database-url or --state-dir, and that the server is up"),
            "settings": (self._files, "correct the flag, or the file that it names"),
            "redis": (self._redis, "check --redis-url, and that the server is up"),
            "cluster": (self._cluster, "check --kubeconfig, and try `kubectl get nodes` with it"),
            "permissions": (self._permissions, "check that the credentials have not expired"),
            "devices": (self._devices, "see to the other problems first"),
            "provider": (self._cloud, "check --cloud-provider, --cloud-config and the cloud's credentials"),
            "prices": (self._prices, "correct the price file; see docs/prices.md"),
            "rivals": (self._rivals, "see to the other problems first, and check the cloud's permissions"),
        }
        # These two say whether the loop's flags are this cluster's, and so which flags the others check.
        found = {name: list(_findings(*checks[name])) for name in ("database", "cluster")}
        if self._loop:
            self._settings, self.basis = self._loop.settings, self._loop.basis
        found |= {name: list(_findings(*check)) for name, check in checks.items() if name not in found}
        return [(name, finding) for name in checks for finding in found[name]]

    def _database(self) -> Iterator[Finding]:
        if path := missing_file(self._settings):
            fix = "`ebbtide run` makes it; if ebbtide runs already, give its --state-dir or --database-url"
            yield Finding(Status.NOTE, f"there is no database at {path} yet", fix)
            return
        with open_database(self._settings) as database, database.read() as tx:
            live = tx.session.get(Loop, Mode.LIVE)
            self._own_holder, self._known_cluster = live.holder if live else "", tx.installation.cluster_uid or ""
            running = loops.leased(tx) or loops.leased(tx, Mode.DRY_RUN)
            paused = tx.installation.paused and actions.what_is_paused(tx)
            self._loop = stored_loop.read(tx, self._settings, self._given)
            self._setup = loops.load(tx, self._loop.row.mode, loops.SETUP, LoopSetup) if self._loop else None
        self._is_unused, self._only_dry_run_runs = self._loop is None, bool(running and running.mode is Mode.DRY_RUN)
        yield Finding(Status.OK, f"{database.name} is up to date, and {'a' if running else 'no'} loop is running")
        if running and running.error:
            yield Finding(Status.PROBLEM, f"the loop's last pass failed: {running.error}", "see the loop's log")
        if paused:
            yield Finding(Status.NOTE, f"{paused} are paused", "`ebbtide resume`")

    def _is_elsewhere(self, name: str) -> bool:
        """Whether the file of this setting is the loop's, and can be read only where that runs."""
        path = getattr(self._settings, name)
        return bool(path) and name not in self._given and not os.access(path, os.R_OK)

    def _files(self) -> Iterator[Finding]:
        path = self._settings.policy_config_file
        if self._is_elsewhere("policy_config_file"):
            detail = f"the loop's policy {path} can't be read here"
            yield Finding(Status.SKIPPED, detail, _where("--policy-config-file"))
            path = ""
        if path:
            read_policy(path)
        yield Finding(Status.OK, f"the flags{f' and the policy {path}' if path else ''} can be honoured")

    def _redis(self) -> Iterator[Finding]:
        settings, state = self._settings, self.basis.loop
        if not settings.redis_url:
            folder = stored.redis_folder(self._loop.row.policy) if self._loop else None
            if folder == "":
                yield Finding(Status.SKIPPED, "the loop has a --redis-url, which is never stored", "give --redis-url")
                return
            if not (state and state.running):
                yield Finding(Status.SKIPPED, "no --redis-url is given, so `ebbtide run` starts one of its own")
                return
            settings = dataclasses.replace(settings, state_dir=folder or settings.state_dir)
            if not os.access(locations.state_path(settings), os.X_OK):
                yield Finding(Status.SKIPPED, "the loop's Redis is not on this machine", _where("--redis-url"))
                return
        url = locations.redis_url(settings)
        check_redis(url)
        yield Finding(Status.OK, f"{locations.redacted(url)} answers")

    def _cluster(self) -> Iterator[Finding]:
        client = connect(stored.with_kubeconfig(self._loop.row.policy if self._loop else {}, self._settings))
        # Every user may read this, so a missing permission is not mistaken for a missing cluster.
        answer = client.request("GET", "/version", timeout=_PROBE_SECONDS)
        try:
            version = msgspec.json.decode(answer)["gitVersion"]
        except (msgspec.DecodeError, KeyError, TypeError):
            raise EbbtideError(f"{client.host} does not answer like a Kubernetes API server") from None
        self._client = client
        self._nodes = api.list_all(client, kinds.NODE)
        yield Finding(Status.OK, f"{client.host} runs Kubernetes {version}, with {counted(len(self._nodes), 'node')}")
        if self._known_cluster not in ("", client.cluster_uid(_PROBE_SECONDS)):
            self._loop = self._setup = None
            fix = "check the kubeconfig, or give this cluster a database of its own"
            yield Finding(Status.PROBLEM, "the database belongs to another cluster", fix)

    def _permissions(self) -> Iterator[Finding]:
        if (client := self._client) is None:
            yield _NO_CLUSTER
            return
        needed = [
            each for each in permissions.needed(self._settings) if not permissions.is_optional(each, self._settings)
        ]
        denied: dict[permissions.Permission, list[str]] = defaultdict(list)
        for permission in needed:
            if not _is_allowed(client, permission):
                denied[dataclasses.replace(permission, verb="")].append(permission.verb)
        for each, verbs in denied.items():
            what = f"{' or '.join(verbs)} {each.resource}" + (f" named {each.name}" if each.name else "")
            role = f"Role in {each.namespace}" if each.namespace else "ClusterRole"
            rule = f'apiGroups: ["{each.group}"], resources: ["{each.resource}"], verbs: [{", ".join(verbs)}]'
            yield Finding(Status.PROBLEM, f"may not {what}, {each.why}", f"add to ebbtide's {role}: {{{rule}}}")
        if not denied:
            yield Finding(Status.OK, f"all {len(needed)} are granted")
        if self._settings.has_buffers:
            yield from check_buffers(client, self._settings)

    def _devices(self) -> Iterator[Finding]:
        if (client := self._client) is None:
            yield _NO_CLUSTER
            return
        wanted = filter(permissions.is_for_devices, permissions.needed(self._settings))
        denied = [each for each in wanted if not _is_allowed(client, each)]
        is_running = self.basis.loop is not None and self.basis.loop.running
        yield check_devices(client, denied, self._setup.unread_device_kinds if self._setup and is_running else ())

    def _cloud(self) -> Iterator[Finding]:
        if self._is_unused and _PROVIDER_FLAGS.isdisjoint(self._given):
            detail = "no loop has stored its flags yet; one that stands by for the Lease does not"
            yield Finding(Status.SKIPPED, detail, "give --cloud-provider and its flags")
            return
        if self._loop and (skipped := self._no_cloud_config(self._loop)):
            yield skipped
            if report := self._loop.report:
                yield from check_listing(self._settings.cloud_provider, report.groups, ", as of the loop's last plan")
            return
        provider = open_provider(self._settings, lambda: self._client or connect(self._settings))
        groups, self._provider = provider.groups(fresh=True), provider
        self._groups = groups
        yield from check_listing(self._settings.cloud_provider, groups)
        if self._nodes is None:
            yield Finding(Status.SKIPPED, "the nodes cannot be read, so instances are not matched to them")
        elif groups:
            yield from match_instances([group for group in groups if not group.unreadable], self._nodes)

    def _no_cloud_config(self, loop: StoredLoop) -> Finding | None:
        settings = self._settings
        if self._is_elsewhere("cloud_config"):
            detail = f"the loop's --cloud-config {settings.cloud_config} can't be read here"
            return Finding(Status.SKIPPED, detail, _where("--cloud-config"))
        # The one provider that can't do without the file.
        is_missing = settings.cloud_provider == "externalgrpc" and not settings.cloud_config
        if is_missing and not stored.has_paths(loop.row.policy):
            detail = "the loop is of an earlier release, which did not store its --cloud-config"
            return Finding(Status.SKIPPED, detail, "give --cloud-config")
        return None

    def _prices(self) -> Iterator[Finding]:
        path, needed_by, setup = self._settings.price_file, flag_that_needs_prices(self._settings), self._setup
        listed = setup.prices if setup else PriceList()
        if setup and setup.price_trouble:
            status = Status.PROBLEM if needed_by else Status.NOTE
            yield Finding(status, f"the loop {setup.price_trouble}", "see docs/prices.md, and the loop's log")
        if not self._is_elsewhere("price_file"):
            listed = PriceList(read_price_file(path) if path else (), listed.provider)
            if path:
                yield Finding(Status.OK, f"{path} gives {counted(len(listed.file), 'price')}")
        elif not listed.file:
            yield Finding(Status.SKIPPED, f"the loop's price file {path} can't be read here", _where("--price-file"))
            return
        if self._nodes is None:
            yield _NO_CLUSTER
            return
        templates, group_of = setup.templates if setup else {}, self._group_of(self._nodes)
        yield from check_prices(listed, self._nodes, group_of, templates, needed_by, was_provider_asked=bool(setup))

    def _group_of(self, nodes: list[Node]) -> dict[str, str]:
        """By node name, as the provider has it, or else as the loop last saw it."""
        seen = self._loop.report.nodes if self._loop and self._loop.report else {}
        owners = {key: group.id for group in self._groups for key in group.instances}
        listed = {node.name: owners[key] for node in nodes if (key := instance_key(node.provider_id)) in owners}
        return {name: each.group for name, each in seen.items()} | listed

    def _rivals(self) -> Iterator[Finding]:
        settings = self._settings
        found: list[Finding] = []
        if self._client and self._nodes is not None:
            found += rivals.lease(self._client, settings, self._own_holder)
            found += rivals.deployments(self._client, settings)
            found += rivals.taints(self._nodes, settings)
        else:
            found.append(Finding(Status.SKIPPED, "the cluster cannot be read"))
        if self._provider:
            # Each of these says how to stop it.
            found += [Finding(Status.PROBLEM, rival) for rival in self._provider.rivals()]
        else:
            found.append(Finding(Status.SKIPPED, "the cloud cannot be read"))
        for finding in found or [Finding(Status.OK, "nothing else is seen to scale these groups")]:
            yield self._beside_a_dry_run(finding) if finding.status is Status.PROBLEM else finding

    def _beside_a_dry_run(self, rival: Finding) -> Finding:
        """A dry run is meant to run beside another autoscaler. Stopping that would leave nobody acting."""
        if self._settings.dry_run:
            is_meant = self._only_dry_run_runs or "dry_run" in self._given
            return Finding(Status.NOTE, rival.detail, _DURING_A_DRY_RUN if is_meant else _AFTER_A_DRY_RUN)
        if self._only_dry_run_runs and rival.fix:
            return dataclasses.replace(rival, fix=f"{_AT_THE_SWITCH}: {rival.fix}")
        return rival


def _findings(check: Callable[[], Iterator[Finding]], fix: str) -> Iterator[Finding]:
    try:
        yield from check()
    except EbbtideError as error:
        yield Finding(Status.PROBLEM, str(error), fix)


def _where(flag: str) -> str:
    return f"run doctor where the loop runs, or give {flag}"


def _is_allowed(client: Client, permission: permissions.Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {"resource": resource, "subresource": subresource, "verb": permission.verb, "group": permission.group}
    attributes |= {"namespace": permission.namespace, "name": permission.name}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
    answer = client.request("POST", _REVIEWS, body=review | {"spec": {"resourceAttributes": attributes}})
    return bool(msgspec.json.decode(answer)["status"]["allowed"])
