import json
import subprocess
from pathlib import Path

import pytest
import yaml

from cli.command_line import split_flags
from ebbtide.errors import EbbtideError
from ebbtide.programs import find_program
from ebbtide.settings.parsing import read_settings

CHART = Path(__file__).parents[2] / "deploy/helm/ebbtide"
WITHOUT_EFFECT = "ebbtide/values-without-effect"


def helm(*words, values):
    command = [find_program("helm"), *words, CHART, "--values=-", "--namespace=scaling"]
    done = subprocess.run(command, input=json.dumps(values), env={}, capture_output=True, text=True)
    if done.returncode:
        raise EbbtideError(done.stdout + done.stderr)
    return done.stdout


class Release:
    """The chart, rendered as `ebbtide` in the namespace `scaling`."""

    def __init__(self, **values):
        self.values = values
        manifests = yaml.load_all(helm("template", "ebbtide", values=values), yaml.CSafeLoader)
        self.objects = [each for each in manifests if each]
        templates = [each["spec"]["template"] for each in self.of("Deployment", "StatefulSet", "Job")]
        self.pods = {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in templates}

    def lint(self):
        return helm("lint", "--strict", values=self.values)

    def of(self, *kinds):
        return [each for each in self.objects if each["kind"] in kinds]

    def named(self, kind, name):
        [found] = [each for each in self.of(kind) if each["metadata"]["name"] == name]
        return found

    def without_effect(self):
        annotations = [each["metadata"].get("annotations", {}) for each in self.of("Deployment")]
        return {key for each in annotations for key in each.get(WITHOUT_EFFECT, "").split(", ") if key}

    def container(self, component):
        [container] = self.pods[component]["spec"]["containers"]
        return container

    def settings(self):
        return read_settings(split_flags(self.container("loop")["args"])[0], {}).settings


@pytest.fixture
def release():
    return Release
