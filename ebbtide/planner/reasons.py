"""Why a node stays, or a pod gets no node. Codes are public, and never change their meaning."""

from enum import StrEnum

from msgspec import Struct


class Code(StrEnum):
    NO_GROUP = "NoNodeGroup"


class Reason(Struct, frozen=True, gc=False):
    code: Code
    # Names the objects involved.
    message: str
    # The object to look at, such as "PodDisruptionBudget shop/web". Blockers are ranked by code and subject.
    subject: str = ""
