"""Physical models. Each is a stepper whose defaults are the published settings."""

from dynax.systems._aliev_panfilov import AlievPanfilov
from dynax.systems._barkley import Barkley
from dynax.systems._boids import Boids, Flock
from dynax.systems._bueno_orovio import BuenoOrovio
from dynax.systems._cylinder_flow import CylinderFlow
from dynax.systems._electromechanics import ElectroMechanics, Muscle
from dynax.systems._fenton_karma import FentonKarma
from dynax.systems._grid import AbstractGridSystem
from dynax.systems._kuramoto_sivashinsky import KuramotoSivashinsky
from dynax.systems._lorenz96 import Lorenz96
from dynax.systems._obstacle import Obstacle
from dynax.systems._ode import AbstractODE
from dynax.systems._own_field import ODE
from dynax.systems._own_kinetics import ReactionDiffusion
from dynax.systems._reaction_diffusion import AbstractReactionDiffusion
from dynax.systems._stimulus import Stimulus, pacing, s1_s2
from dynax.systems._system import AbstractSystem

__all__ = [
    "ODE",
    "AbstractGridSystem",
    "AbstractODE",
    "AbstractReactionDiffusion",
    "AbstractSystem",
    "AlievPanfilov",
    "Barkley",
    "Boids",
    "BuenoOrovio",
    "CylinderFlow",
    "ElectroMechanics",
    "FentonKarma",
    "Flock",
    "KuramotoSivashinsky",
    "Lorenz96",
    "Muscle",
    "Obstacle",
    "ReactionDiffusion",
    "Stimulus",
    "pacing",
    "s1_s2",
]
