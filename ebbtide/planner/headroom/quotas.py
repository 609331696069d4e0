"""Keeps buffers within their namespace's ResourceQuotas, since room for pods that would be refused is no headroom."""

from collections import defaultdict
from collections.abc import Iterable

from ebbtide.cluster.buffers import ResourceQuota
from ebbtide.cluster.objects import Resources, Shape


class Quotas:
    """What each quota has left. The buffers of a namespace draw on it in turn."""

    def __init__(self, quotas: Iterable[ResourceQuota]) -> None:
        self._left: dict[str, list[tuple[str, Resources]]] = defaultdict(list)
        for quota in sorted(quotas, key=lambda quota: quota.key):
            self._left[quota.namespace].append((quota.key, dict(quota.left)))

    def take(self, shape: Shape, count: int) -> tuple[int, str]:
        """How many of so many pods are allowed, and the key of the quota that allows no more, or ""."""
        asked, limiting = {name: n for name, n in shape.requests.items() if n} | {"pods": 1}, ""
        for key, left in self._left[shape.namespace]:
            allowed = min((left[name] // asked[name] for name in left.keys() & asked.keys()), default=count)
            if allowed < count:
                count, limiting = allowed, key
        for _, left in self._left[shape.namespace]:
            for name in left.keys() & asked.keys():
                left[name] -= count * asked[name]
        return count, limiting
