"""Untrained models."""

import math
from operator import attrgetter

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike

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


def blank_structure(layout: Layout, random: np.random.Generator) -> AbstractStructure:
    axes, size = layout.axes, len(layout.names)

    def network(inputs: int, outputs: int, degree: int) -> Network:
        return Network(inputs, outputs, layout.width, layout.depth, degree, random)

    match layout.structure:
        case "formula":
            return Formula.blank(layout.terms, layout.learned)
        case "drift" | "free":
            return FreeForm(network(size, layout.learned, 1))
        case "divergence-free":
            return DivergenceFree(network(size, math.comb(size, 2), 2), _placed(np.zeros(size)))
        case "thesis":
            return Hamiltonian(network(size, 1, 0), None, None)
    factor, share = _placed(FIRST_FRICTION * np.eye(axes).ravel()), _placed(0.5)
    friction = Friction(factor, share, share) if layout.structure == "friction" else None
    if layout.p_is_velocity:
        mass = _placed(np.zeros(axes**2)) if layout.separable else network(axes, axes**2, 1)
        return Mechanical(network(axes, 1, 2), mass, friction)
    if layout.separable:
        return Hamiltonian(network(axes, 1, 2), network(axes, 1, 2), friction)
    return Hamiltonian(network(size, 1, 2), None, friction)


def blank_diffusion(axes: int, random: np.random.Generator) -> Diffusion:
    network = Network(axes, axes**2, DIFFUSION_WIDTH, 1, 1, random)
    return Diffusion(network, _placed(np.ones(axes)))


def _placed(values: ArrayLike) -> Array:
    """Made on the host, where JAX would compile each shape."""
    return jax.device_put(np.asarray(values, np.float32))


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
