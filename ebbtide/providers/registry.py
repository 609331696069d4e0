"""Choosing a provider. Only the chosen one's SDK is imported: some take seconds and a hundred megabytes."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING

from ebbtide.errors import EbbtideError
from ebbtide.providers.base import Provider
from ebbtide.settings import Settings

if TYPE_CHECKING:
    from ebbtide.cluster.client import Client

_CLOUDS = ("aws", "azure", "gce")
_CLASSES = {"aws": "Aws", "azure": "Azure", "clusterapi": "ClusterApi", "externalgrpc": "ExternalGrpc", "gce": "Gce"}


def open_provider(settings: Settings, client: Callable[[], "Client"]) -> Provider:
    """The provider that the settings name. It has checked its configuration, and made no request."""
    name = settings.cloud_provider
    if name in _CLOUDS and not (settings.nodes or settings.node_group_auto_discovery):
        raise EbbtideError(f"--cloud-provider={name} needs --nodes or --node-group-auto-discovery to find its groups")
    if name not in _CLASSES:
        raise EbbtideError(
            f"there is no cloud provider {name!r}: choose aws, azure, clusterapi, gce, "
            "or externalgrpc for any cloud that has a Cluster Autoscaler gRPC server"
        )
    try:
        make: Callable[..., Provider] = pkgutil.resolve_name(f"ebbtide.providers.{name}.provider:{_CLASSES[name]}")
        return make(settings, client) if name == "clusterapi" else make(settings)
    except ModuleNotFoundError as error:
        if name not in _CLOUDS:
            raise
        raise EbbtideError(
            f"--cloud-provider={name} needs its SDK ({error}): in a checkout of ebbtide, run pip install '.[{name}]'"
        ) from None
