"""Untrained models."""

import math
from operator import attrgetter

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from dynax._errors import InputError
from dynax.discover._formula import Formula
from dynax.discover._model import Diffusion, Layout, NeuralODE
from dynax.discover._motion import Motion
from dynax.discover._network import Network
from dynax.discover._structures import (
    AbstractStructure,
    DivergenceFree,
    FreeForm,
    Friction,
    Hamiltonian,
    Mechanical,
    Units,
)

ORDERS = {"divergence-free": 1, "drift": 1, "hamiltonian": 2, "friction": 2, "free": 2, "thesis": 2}
EQUATIONS = "equations"
CONSERVATIVE = ("hamiltonian", "thesis")
MEANS = {"drift": attrgetter("network.output.bias"), "divergence-free": attrgetter("mean")}
MEAN_SAMPLES = 8192
FIRST_FRICTION = 0.1
DIFFUSION_WIDTH = 8


@eqx.filter_jit
def blank_structure(layout: Layout, key: PRNGKeyArray) -> AbstractStructure:
    axes, size, keys = layout.axes, len(layout.names), iter(jax.random.split(key))

    def network(inputs: int, outputs: int, degree: int) -> Network:
        return Network(inputs, outputs, layout.width, layout.depth, degree, key=next(keys))

    match layout.structure:
        case "formula":
            return Formula.blank(layout.terms, layout.learned)
        case "drift" | "free":
            return FreeForm(network(size, layout.learned, 1))
        case "divergence-free":
            return DivergenceFree(
                network(size, math.comb(size, 2), 2), jnp.zeros(size, jnp.float32)
            )
        case "thesis":
            return Hamiltonian(network(size, 1, 0), None, None)
    factor, share = FIRST_FRICTION * jnp.eye(axes, dtype=jnp.float32), jnp.float32(0.5)
    friction = Friction(factor.ravel(), share, share) if layout.structure == "friction" else None
    if layout.p_is_velocity:
        mass = jnp.zeros(axes**2, jnp.float32) if layout.separable else network(axes, axes**2, 1)
        return Mechanical(network(axes, 1, 2), mass, friction)
    if layout.separable:
        return Hamiltonian(network(axes, 1, 2), network(axes, 1, 2), friction)
    return Hamiltonian(network(size, 1, 2), None, friction)


@eqx.filter_jit
def blank_diffusion(axes: int, key: PRNGKeyArray) -> Diffusion:
    network = Network(axes, axes**2, DIFFUSION_WIDTH, 1, 1, key=key)
    return Diffusion(network, jnp.ones(axes, jnp.float32))


def sized_model(structure: AbstractStructure, layout: Layout, motion: Motion) -> NeuralODE:
    """A model with the units and the time step of the data."""
    value, rate, _ = motion.typical
    units = Units(value.mean(axis=0), value.std(axis=0), np.sqrt(np.mean(rate**2, axis=0)))  # pyright: ignore
    if not np.all(np.concatenate([units.scale, units.rate]) > 0):
        raise InputError("the tracks are too short to show the rates of this state; fit a drift")
    if layout.structure in MEANS:
        # Where noise hides all else, a fit must still end with the mean drift.
        steps = motion.samples(np.arange(len(motion.data)), MEAN_SAMPLES).rate
        structure = eqx.tree_at(MEANS[layout.structure], structure, steps.mean(axis=0) / units.rate)
    dt, symplectic = min(motion.step, motion.data.interval), layout.structure in CONSERVATIVE
    return NeuralODE(
        structure=structure,
        units=units,
        layout=layout,
        dt=dt,
        longest_dt=motion.step,
        symplectic=symplectic,
    )
