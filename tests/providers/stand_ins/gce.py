"""Compute Engine's REST API, and the two answers of a metadata server that discovery needs."""

import json
import re

from ebbtide.providers.base import InstanceState
from ebbtide.settings import Settings
from tests.providers.stand_ins.ledger import OUT_OF_STOCK, Failure, page
from tests.providers.stand_ins.web import WebLedger

PROJECT, ZONE = "shop", "europe-west1-b"
ROOT = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
_ACTIONS = {InstanceState.RUNNING: "NONE", InstanceState.CREATING: "CREATING", InstanceState.DELETING: "DELETING"}


class GceCloud(WebLedger):
    def __init__(self, folder):
        super().__init__()
        self.config = folder / "gce.conf"
        self.config.write_text(
            f"[global]\napi-endpoint = {self.url}/compute/v1/\nproject-id = {PROJECT}\nlocal-zone = {ZONE}\n"
        )
        self.properties = {}
        self.machine_type = {"name": "n2-standard-4", "guestCpus": 4, "memoryMb": 16384}
        # What a change, and then each look at its operation, answers.
        self.operations = []
        # By a machine's number, the `instance-template` in its metadata. The failure that listing them meets.
        self.origins, self.instances_failure = {}, None

    def open(self, **settings):
        # The SDK takes seconds to import, which only its own tests should pay.
        from google.auth.credentials import AnonymousCredentials

        from ebbtide.providers.gce.provider import Gce

        class Renewable(AnonymousCredentials):
            def refresh(self, request):
                pass

        specs = [f"mig:namePrefix=k8s-{p.name[:-1]},min={p.low},max={p.high}" for p in self.pools.values()]
        specs = [spec for spec, pool in zip(specs, self.pools.values(), strict=True) if pool.discoverable]
        given = {"cloud_config": str(self.config), "node_group_auto_discovery": tuple(specs)} | settings
        return Gce(Settings(**given), Renewable())

    def group_id(self, name):
        return f"{ROOT}/zones/{ZONE}/instanceGroups/k8s-{name}"

    def provider_id(self, name, number):
        return f"gce://{PROJECT}/{ZONE}/{name}-{number}"

    def error(self, failure):
        return {"error": {"code": failure.status, "message": failure.message, "errors": [{"reason": failure.code}]}}

    def answer(self, request):
        if request.route.startswith("/computeMetadata/v1/") and request.headers["Metadata-Flavor"] == "Google":
            return PROJECT if request.route.endswith("project-id") else f"projects/123/zones/{ZONE}"
        match request.route.removeprefix(f"/compute/v1/projects/{PROJECT}/").removeprefix(f"zones/{ZONE}/").split("/"):
            case ["instanceGroupManagers"]:
                self.look_at()
                shown, token = page(list(self.pools.values()), request.query.get("pageToken"))
                return {"items": [self._describe(pool) for pool in shown], "nextPageToken": token}
            case ["instanceGroupManagers", name, *verb]:
                return self._manager(name.removeprefix("k8s-"), verb, request)
            case ["global", "instanceTemplates", name] | ["regions", _, "instanceTemplates", name]:
                options = ",".join(f"{key}={value}" for key, value in self.pools[name].options.items())
                item = {"key": "kube-env", "value": f"AUTOSCALER_ENV_VARS: autoscaling_options={options}"}
                properties = {"machineType": self.machine_type["name"], "metadata": {"items": [item]}}
                return {"name": name, "properties": properties | self.properties}
            case ["instances"]:
                return self._instances(request)
            case ["machineTypes", name] if name == self.machine_type["name"]:
                return self.machine_type
            case ["operations", "operation-1"]:
                return self._operation()
        raise Failure(404)

    def _manager(self, name, verb, request):
        pool = self.look_at(name)
        match verb:
            case []:
                return self._describe(pool)
            case ["listManagedInstances"]:
                shown, token = page(list(pool.machines), request.query.get("pageToken"))
                return {"managedInstances": [self._machine(pool, number) for number in shown], "nextPageToken": token}
            case ["resize"]:
                self.set_size(name, int(request.query["size"]))
            case ["deleteInstances"]:
                body = json.loads(request.body)
                numbers = [int(url.removeprefix(f"zones/{ZONE}/instances/{name}-")) for url in body["instances"]]
                members = [number for number in numbers if number in pool.machines]
                if members != numbers and not body.get("skipInstancesOnValidationError"):
                    raise Failure(400)
                self.delete(name, members)
        return self._operation()

    def _instances(self, request):
        if self.instances_failure:
            raise self.instances_failure
        pattern = re.fullmatch('name eq "(.*)"', request.query["filter"])[1]
        found = [
            {"name": machine["name"], "id": machine.get("id", "0")}
            | {"metadata": {"items": [{"key": "instance-template", "value": url}] if url else []}}
            for pool in self.pools.values()
            for number in pool.machines
            for machine, url in [(self._machine(pool, number), self.origins.get(number))]
            if re.fullmatch(pattern, machine["name"])
        ]
        shown, token = page(found, request.query.get("pageToken"))
        return {"items": shown, "nextPageToken": token}

    def _operation(self):
        return {"name": "operation-1"} | (self.operations.pop(0) if self.operations else {"status": "DONE"})

    def _describe(self, pool):
        template = f"{ROOT}/global/instanceTemplates/{pool.name}"
        return {"name": f"k8s-{pool.name}", "targetSize": pool.size, "instanceTemplate": template} | pool.extra

    def _machine(self, pool, number):
        name, state = f"{pool.name}-{number}", pool.machines[number]
        machine = {"name": name, "instance": f"{ROOT}/zones/{ZONE}/instances/{name}", "currentAction": _ACTIONS[state]}
        if state != InstanceState.CREATING:
            machine["instanceStatus"] = "TERMINATED" if number in pool.stopped else "RUNNING"
        elif pool.out_of_stock:
            error = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": OUT_OF_STOCK}
            machine["lastAttempt"] = {"errors": {"errors": [error]}}
        return machine | pool.machine_extra.get(number, {})
