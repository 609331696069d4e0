"""Changes as the workers make them: read, then one call."""

from ebbtide.providers.base import InstanceState, Target, instance_key


class Expired(Exception):
    pass


def allow():
    pass


def forbid():
    raise Expired


def delete(provider, group_id, ids, guard=allow):
    return provider.delete(provider.read(group_id), [Target(each) for each in ids], guard)


def resize(provider, group_id, size, guard=allow):
    provider.resize(provider.read(group_id), size, guard)


def running(provider, group_id, ids):
    """Those of the IDs that a fresh read shows as running."""
    instances = provider.read(group_id).instances
    return [each for each in ids if getattr(instances.get(instance_key(each)), "state", None) == InstanceState.RUNNING]
