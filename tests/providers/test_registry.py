"""Choosing and configuring a provider. None of these is ever asked for anything."""

import subprocess
import sys

import pytest

from ebbtide.errors import EbbtideError
from ebbtide.providers.configuration import read_sections
from ebbtide.providers.registry import open_provider
from ebbtide.settings import Settings

GROUPS = {"aws": "apple", "azure": "apple", "gce": "projects/p/zones/z/instanceGroups/apple"}


@pytest.fixture(autouse=True)
def azure_account(monkeypatch):
    monkeypatch.setenv("ARM_SUBSCRIPTION_ID", "0000")
    monkeypatch.setenv("ARM_RESOURCE_GROUP", "nodes")


@pytest.mark.parametrize("name", GROUPS)
def test_opening_makes_no_request(name, lookups):
    provider = open_provider(Settings(cloud_provider=name, nodes=(f"0:1:{GROUPS[name]}",)), None)

    assert type(provider).__name__.lower() == name
    assert lookups == []


def test_only_the_chosen_provider_is_imported_and_a_missing_sdk_names_its_extra():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(("boto3", "azure", "google.cloud", "google.auth", "grpc")))
from ebbtide.errors import EbbtideError
from ebbtide.providers.registry import open_provider
from ebbtide.settings import Settings
print(type(open_provider(Settings(cloud_provider="clusterapi"), lambda: None)).__name__)
for name in {list(GROUPS)}:
    try:
        open_provider(Settings(cloud_provider=name, nodes=("0:1:apple",)), None)
    except EbbtideError as error:
        print(str(error).rpartition("run ")[2])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert done.stdout.splitlines() == ["ClusterApi", *(f"pip install '.[{name}]'" for name in GROUPS)]


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("hetzner", {}, "no cloud provider 'hetzner'"),
        ("aws", {}, "needs --nodes or --node-group-auto-discovery"),
        ("externalgrpc", {}, "needs --cloud-config"),
        ("aws", {"nodes": ("5:1:apple",)}, "minimum no greater"),
        ("aws", {"nodes": ("1:2:apple", "1:3:apple")}, "two different"),
        ("aws", {"node_group_auto_discovery": ("asg:tag=",)}, "expected the form asg:tag="),
        ("aws", {"node_group_auto_discovery": ("label:a=b",)}, "expected the form asg:tag="),
        ("azure", {"node_group_auto_discovery": ("label:min=1,max=2",)}, "expected the form label:"),
        ("azure", {"node_group_auto_discovery": ("label:a=b,min=3,max=2",)}, "minimum no greater"),
        ("gce", {"nodes": ("0:1:projects/p/regions/r/instanceGroups/apple",)}, "not a zonal group"),
        ("gce", {"node_group_auto_discovery": ("mig:namePrefix=,min=0,max=1",)}, "expected the form mig:"),
        ("gce", {"node_group_auto_discovery": ("mig:namePrefix=a,min=0",)}, "expected the form mig:"),
        ("gce", {"node_group_auto_discovery": ("mig:namePrefix=(,max=1",)}, "bad pattern"),
        ("clusterapi", {"nodes": ("0:1:apple",)}, "MachineDeployment/NAMESPACE/NAME"),
        ("clusterapi", {"node_group_auto_discovery": ("clusterapi:namespace",)}, "expected the form clusterapi:"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(name, settings, cause):
    with pytest.raises(EbbtideError, match=cause):
        open_provider(Settings(cloud_provider=name, **settings), lambda: None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_ini_file_reads_as_go_reads_it(tmp_path, encoding):
    path = tmp_path / "gce.conf"
    lines = [
        "; made by hand",
        "[Global]",
        'Project-ID = "shop" ; ours',
        "  node-tags = a",
        "node-tags = b",
        "multizone",
    ]
    path.write_text("\r\n".join(lines), encoding=encoding)

    assert read_sections(str(path)) == {"global": {"project-id": "shop", "node-tags": "b", "multizone": ""}}


def test_a_bad_ini_file_is_not_quoted(tmp_path):
    path = tmp_path / "gce.conf"
    path.write_text("token-body = hush")

    with pytest.raises(EbbtideError, match=r"gce.conf: expected \[sections\] of KEY = VALUE lines$"):
        read_sections(str(path))
