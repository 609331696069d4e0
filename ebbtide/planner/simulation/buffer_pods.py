"""What stands in the simulation for a buffer pod, once that has its place."""

from ebbtide.cluster.objects import Pod, Shape


class BufferPod(Pod, kw_only=True):
    """It takes room and nothing else: with no labels and no rules, it neither keeps another pod out nor lets one in."""

    # The key of its CapacityBuffer.
    buffer: str
    # The pod that the room is for.
    wanted: Pod


def room_of(shape: Shape) -> Shape:
    return Shape(
        # A selector can match a pod that has no labels, but not one in no namespace. A resource claim needs its own.
        namespace=shape.namespace if shape.resource_claims else "",
        requests=shape.requests,
        preempts=shape.preempts,
        node_selector=shape.node_selector,
        node_affinity=shape.node_affinity,
        tolerations=shape.tolerations,
        host_ports=shape.host_ports,
        resource_claims=shape.resource_claims,
    )
