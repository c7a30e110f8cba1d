"""Spread work over the devices of one host, or of many after `jax.distributed.initialize`."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, PartitionSpec
from jaxtyping import PyTree

from dynax._errors import InputError

DEVICE_AXIS = "devices"


def device_mesh(count: int | None = None) -> Mesh:
    """A line of the first `count` devices; by default all."""
    devices = jax.devices()
    if count is not None and not 1 <= count <= len(devices):
        raise InputError(f"JAX sees {len(devices)} devices, so it cannot use {count}")
    return Mesh(devices[:count], (DEVICE_AXIS,), axis_types=(AxisType.Auto,))


def ensemble(function: Callable[..., PyTree], devices: int | None = None) -> Callable[..., PyTree]:
    """Like `jax.vmap` over every argument's first axis, with the members shared among devices.

    Each device runs its members on its own, so the fused kernel applies. What the function
    closes over goes to every device, and its gradient is summed over them.
    """
    mesh, split = device_mesh(devices), PartitionSpec(DEVICE_AXIS)

    @eqx.filter_jit
    def mapped(*arguments: PyTree) -> PyTree:
        sizes = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(arguments)}
        if len(sizes) != 1 or sizes & {(), (0,)}:
            raise InputError(
                "every argument needs one entry per member along its first axis; close over "
                "what the members share"
            )
        ((members,),) = sizes
        # Devices need equal shares, so the last member is repeated and its copies are dropped.
        filled = jnp.minimum(jnp.arange(members + -members % mesh.size), members - 1)
        if len(filled) > members:
            arguments = jax.tree.map(lambda leaf: leaf[filled], arguments)
        results = jax.shard_map(
            jax.vmap(function), mesh=mesh, in_specs=split, out_specs=split, check_vma=False
        )(*arguments)
        return jax.tree.map(lambda leaf: leaf[:members], results)

    return mapped
