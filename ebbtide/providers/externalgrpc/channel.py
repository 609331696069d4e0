"""The connection that --cloud-config describes."""

import re
import ssl
from pathlib import Path

import grpc
import msgspec

from ebbtide.errors import EbbtideError
from ebbtide.files import naming
from ebbtide.providers.configuration import read_config
from ebbtide.providers.reads import warn_once
from ebbtide.settings.spellings import go_duration

_OPTIONS = (
    ("grpc.enable_retries", 0),
    # The default backoff grows to two minutes, and a restarted server would wait that long for us.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.max_receive_message_length", 256 << 20),
    # A proxy meant for the internet would be used even for loopback.
    ("grpc.enable_http_proxy", 0),
)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    address: str
    key: str | None = None
    cert: str | None = None
    cacert: str | None = None
    grpc_timeout: str = "5s"


def open_channel(path: str) -> tuple[grpc.Channel, str, float]:
    """A channel that connects on first use, its address, and the time-out of a call."""
    if not path:
        raise EbbtideError("--cloud-provider=externalgrpc needs --cloud-config, a YAML file with the server's address")
    config = read_config(path, _File)
    port = re.fullmatch(r"(?:\[[^\s\]]+\]|[^\s:/]*):([0-9]{1,5})", config.address)
    if not port or not 0 < int(port[1]) < 65536:
        raise EbbtideError(f"{path}: the address {config.address!r} is not HOST:PORT")
    try:
        timeout = go_duration(config.grpc_timeout)
    except ValueError as error:
        raise EbbtideError(f"{path}: grpc_timeout: {error}") from None
    if timeout <= 0:
        raise EbbtideError(f"{path}: grpc_timeout must be above 0")
    address = f"localhost{config.address}" if config.address.startswith(":") else config.address
    if not config.cert:
        if config.key or config.cacert:
            warn_once(f"{path} has no cert, so the connection to {address} is not encrypted")
        return grpc.insecure_channel(address, _OPTIONS), address, timeout
    if not config.key or not config.cacert:
        raise EbbtideError(f"{path}: mutual TLS needs key and cacert as well as cert")
    credentials = _credentials(config.cacert, config.key, config.cert)
    return grpc.secure_channel(address, credentials, _OPTIONS), address, timeout


def _credentials(authority: str, key: str, certificate: str) -> grpc.ChannelCredentials:
    contents = []
    for path in (authority, key, certificate):
        with naming(path):
            contents.append(Path(path).read_bytes())
    # gRPC takes any bytes, and then fails each call without saying why.
    check = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        check.load_verify_locations(authority)
    except ssl.SSLError:
        raise EbbtideError(f"{authority}: not a PEM certificate") from None
    try:
        check.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise EbbtideError(f"{certificate} and {key} are not a PEM certificate and its unencrypted key") from None
    return grpc.ssl_channel_credentials(*contents)
