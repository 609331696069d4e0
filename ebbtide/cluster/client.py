"""Requests to the API server: raw bytes, a time-out on each, a rate limit, and never a silent retry."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
import yaml
from kubernetes import client as kubernetes_client
from kubernetes import config as kubernetes_config

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings

REQUEST_SECONDS = 15.0
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
_CONNECT_SECONDS = 5.0
_POOL_SIZE = 64
# An exec plugin would otherwise run for every request in its token's last minutes.
_TOKEN_REUSE_SECONDS = 10.0

Query = Mapping[str, str | int]


class ApiError(EbbtideError):
    """`status` is 0 when no answer came, in which case a change may have been applied."""

    def __init__(self, message: str, status: int = 0, causes: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes or {}

    @property
    def is_final(self) -> bool:
        """Whether asking again would get the same answer."""
        return self.status in (400, 403, 422)


class _Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class _Status(msgspec.Struct):
    message: str = ""
    details: _Details | None = None


class RateLimit:
    """A token bucket. A rate of 0 or less is no limit."""

    def __init__(self, rate: float, burst: int) -> None:
        self.rate, self.burst = rate, burst
        self._spent, self._at = 0.0, time.monotonic()
        self._lock = threading.Lock()

    def wait(self) -> None:
        if self.rate <= 0:
            return
        with self._lock:
            now = time.monotonic()
            self._spent = max(0.0, self._spent - (now - self._at) * self.rate) + 1
            self._at = now
            delay = (self._spent - max(self.burst, 1)) / self.rate
        if delay > 0:
            time.sleep(delay)


class Client:
    """One process's connections to the API server."""

    def __init__(self, configuration: Any, limit: RateLimit) -> None:
        configuration.retries = False
        configuration.keep_alive = True
        configuration.connection_pool_maxsize = _POOL_SIZE
        self.host: str = configuration.host.rstrip("/")
        self.limit = limit
        self._configuration = configuration
        self._pool: urllib3.PoolManager = kubernetes_client.ApiClient(configuration).rest_client.pool_manager
        self._token_lock = threading.Lock()
        self._headers: dict[str, str] = {}
        self._headers_expire = 0.0

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: float = REQUEST_SECONDS,
        before_send: Callable[[], None] | None = None,
        limited: bool = True,
    ) -> bytes:
        """The answer's body. `before_send` runs after credentials and throttling, and may raise to send nothing."""
        if limited:
            self.limit.wait()
        headers = self._authorized() | {"Content-Type": content_type}
        payload = None if body is None else msgspec.json.encode(body)
        if before_send:
            before_send()
        limits = urllib3.Timeout(connect=min(_CONNECT_SECONDS, timeout), total=timeout)
        try:
            url = self._url(path, query)
            response = self._pool.urlopen(method, url, body=payload, headers=headers, timeout=limits, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise self._unanswered(error) from error
        if response.status >= 300:
            raise _refusal(method, path, response)
        return response.data

    def stream(self, path: str, query: Query, *, silence: float, on_open: Callable[[], None]) -> Iterator[bytes]:
        """The lines of a watch. Raises after `silence` seconds without a byte."""
        limits = urllib3.Timeout(connect=_CONNECT_SECONDS, read=silence)
        try:
            url, headers = self._url(path, query), self._authorized()
            response = self._pool.urlopen(
                "GET", url, headers=headers, timeout=limits, redirect=False, preload_content=False
            )
            with response:
                if response.status >= 300:
                    raise _refusal("WATCH", path, response)
                on_open()
                yield from response
        except urllib3.exceptions.HTTPError as error:
            raise self._unanswered(error) from error

    def cluster_uid(self, timeout: float = REQUEST_SECONDS) -> str:
        """The UID of kube-system, which lasts as long as the cluster does."""
        body = self.request("GET", "/api/v1/namespaces/kube-system", timeout=timeout)
        try:
            return str(msgspec.json.decode(body)["metadata"]["uid"])
        except (msgspec.DecodeError, KeyError, TypeError) as error:
            raise ApiError(f"{self.host} does not answer like a Kubernetes API server") from error

    def _url(self, path: str, query: Query | None) -> str:
        return f"{self.host}{path}?{urlencode(query)}" if query else self.host + path

    def _authorized(self) -> dict[str, str]:
        with self._token_lock:
            if time.monotonic() >= self._headers_expire:
                tokens = {auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values()}
                tokens = {name: token.strip() for name, token in tokens.items() if token}
                # The HTTP library's own complaint quotes the header.
                if not all(token.isascii() and token.isprintable() for token in tokens.values()):
                    raise ApiError(f"the token for {self.host} holds a line break, or is not printable ASCII")
                self._headers = {"Accept": "application/json", "User-Agent": "ebbtide"} | tokens
                self._headers_expire = time.monotonic() + _TOKEN_REUSE_SECONDS
            return self._headers

    def _unanswered(self, error: urllib3.exceptions.HTTPError) -> ApiError:
        return ApiError(f"cannot reach the Kubernetes API server at {self.host}: {error.__cause__ or error}")


def _refusal(method: str, path: str, response: urllib3.BaseHTTPResponse) -> ApiError:
    try:
        status = msgspec.json.decode(response.data, type=_Status)
    except msgspec.DecodeError:
        status = _Status()
    causes = {cause.reason: cause.message for cause in status.details.causes} if status.details else {}
    text = status.message or response.reason
    return ApiError(f"the API server answered {response.status} to {method} {path}: {text}", response.status, causes)


def connect(settings: Settings) -> Client:
    """A client for the configured cluster. It makes no request yet."""
    configuration = kubernetes_client.Configuration()
    path = settings.kubeconfig or os.environ.get("KUBECONFIG")
    source = f"the kubeconfig {path or '~/.kube/config'}"
    try:
        if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
            source = "the pod's service account"
            kubernetes_config.load_incluster_config(configuration)
        else:
            kubernetes_config.load_kube_config(path, client_configuration=configuration, persist_config=False)
        if settings.kubernetes:
            # Refreshing a token also resets the host, so the address is fixed in the client below.
            configuration.host = settings.kubernetes
        return Client(configuration, RateLimit(settings.kube_client_qps, settings.kube_client_burst))
    except (kubernetes_config.ConfigException, OSError) as error:
        raise EbbtideError(f"cannot use {source}: {' '.join(str(error).split())}") from error
    except urllib3.exceptions.LocationValueError:
        raise EbbtideError(f"cannot use {source}: its proxy is not an http:// or https:// URL") from None
    except ImportError as error:
        raise EbbtideError(f"cannot use {source}: it needs the Python module {error.name}, which is missing") from None
    except (yaml.YAMLError, AttributeError, KeyError, RecursionError, TypeError, ValueError):
        # A parser's message quotes the line, which may hold a token.
        raise EbbtideError(f"cannot use {source}: it is not a valid kubeconfig in UTF-8") from None
