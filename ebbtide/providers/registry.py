"""Choosing a provider. Only the chosen one's SDK is imported: some take seconds and a hundred megabytes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ebbtide.errors import EbbtideError
from ebbtide.providers.base import Provider
from ebbtide.settings import Settings

if TYPE_CHECKING:
    from ebbtide.cluster.client import Client

_CLOUDS = ("aws", "azure", "gce")


def open_provider(settings: Settings, client: Callable[[], "Client"]) -> Provider:
    """The provider that the settings name. It has checked its configuration, and made no request."""
    name = settings.cloud_provider
    if name in _CLOUDS and not (settings.nodes or settings.node_group_auto_discovery):
        raise EbbtideError(f"--cloud-provider={name} needs --nodes or --node-group-auto-discovery to find its groups")
    try:
        return _open(settings, client)
    except ModuleNotFoundError as error:
        if name not in _CLOUDS:
            raise
        raise EbbtideError(
            f"--cloud-provider={name} needs its SDK ({error}): in a checkout of ebbtide, run pip install '.[{name}]'"
        ) from None


def _open(settings: Settings, client: Callable[[], "Client"]) -> Provider:
    match settings.cloud_provider:
        case "aws":
            from ebbtide.providers.aws.provider import Aws

            return Aws(settings)
        case "azure":
            from ebbtide.providers.azure.provider import Azure

            return Azure(settings)
        case "clusterapi":
            from ebbtide.providers.clusterapi.provider import ClusterApi

            return ClusterApi(settings, client)
        case "gce":
            from ebbtide.providers.gce.provider import Gce

            return Gce(settings)
        case "externalgrpc":
            from ebbtide.providers.externalgrpc.provider import ExternalGrpc

            return ExternalGrpc(settings)
        case other:
            raise EbbtideError(
                f"there is no cloud provider {other!r}: choose aws, azure, clusterapi, gce, "
                "or externalgrpc for any cloud that has a Cluster Autoscaler gRPC server"
            )
