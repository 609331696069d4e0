"""A Kubernetes Event, and the object that it is about."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

_LONGEST_MESSAGE = 1024
_LONGEST_NAME_PREFIX = 200


@dataclass(frozen=True)
class Subject:
    kind: str
    name: str
    uid: str
    namespace: str = ""


@dataclass(frozen=True)
class Event:
    # None is the status ConfigMap.
    subject: Subject | None
    reason: str
    message: str
    at: float
    warning: bool = False

    def manifest(self, subject: Subject) -> dict[str, object]:
        """Its name follows from its content, so one that is sent twice is stored once."""
        digest = hashlib.sha256(repr((subject.uid, self.reason, self.message, self.at)).encode()).hexdigest()[:16]
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{subject.name[:_LONGEST_NAME_PREFIX].rstrip('.-')}.{digest}"},
            "involvedObject": {"apiVersion": "v1", **vars(subject)},
            "type": "Warning" if self.warning else "Normal",
            "reason": self.reason,
            "message": self.message[:_LONGEST_MESSAGE],
            # Filters that were written for Cluster Autoscaler go by the source.
            "source": {"component": "cluster-autoscaler"},
            "reportingComponent": "ebbtide",
            "firstTimestamp": timestamp(self.at),
            "lastTimestamp": timestamp(self.at),
            "count": 1,
        }


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
