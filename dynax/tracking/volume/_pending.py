"""Frames wait here until it is known which of their particles belong to tracks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int

from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._particles import Particles, is_repeat, join, new_particles, select
from dynax.tracking.volume._refine import refine
from dynax.tracking.volume._score import Points

CONFIRMED = 4
"""A track of this many points is no ghost."""
BACKWARDS = 3
"""For how many frames a confirmed track is followed back."""
CERTAIN = 6.0
"""A particle that is this clear in every camera needs no track to vouch for it."""


class Pending(NamedTuple):
    frame: int
    particles: Particles
    identity: Int[np.ndarray, " n"]
    is_confirmed: Bool[np.ndarray, " n"]
    residual: Float[Array, "camera y x"]

    def confirm(self, identities: Int[np.ndarray, " m"]) -> "Pending":
        return self._replace(is_confirmed=self.is_confirmed | np.isin(self.identity, identities))

    def release(self, optics: Optics, capacity: int) -> "Pending":
        """Put the light of the particles that no track has claimed back into the residual."""
        loose = select(self.particles, ~self.is_confirmed)
        if not len(loose.track):
            return self
        loose = loose._replace(brightness=-loose.brightness)
        return self._replace(residual=refine(optics, self.residual, loose, 0, capacity=capacity)[1])

    def points(self, optics: Optics) -> Points:
        """What is reported of this frame."""
        sure = np.flatnonzero(self.is_confirmed)
        clear = np.flatnonzero(~self.is_confirmed & (self.particles.clarity > CERTAIN))
        position = self.particles.position
        clear = clear[~is_repeat(optics, position[np.append(sure, clear)], len(sure), 2)]
        rows = np.append(sure, clear)
        rows = rows[np.argsort(self.identity[rows])]
        return Points(int(self.frame), self.identity[rows], position[rows].astype(float))


class Starts(NamedTuple):
    """The beginnings of newly confirmed tracks."""

    identity: Int[np.ndarray, " n"]
    history: Float[np.ndarray, "n history 3"]
    """With time reversed."""
    usual: Float[np.ndarray, "n camera"]
    offset: Float[np.ndarray, "n camera 2"]


def extend_back(
    optics: Optics,
    pending: Pending,
    starts: Starts,
    forecast: tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"]],
    least: float,
    capacity: int,
) -> tuple[Pending, Starts]:
    """Look for tracks in the frame before their first, where they were missed or not linked."""
    guess = new_particles(
        forecast[0],
        len(optics.cameras),
        brightness=starts.usual,
        usual=starts.usual,
        offset=starts.offset,
        precision=1 / forecast[1],
        # Little is asked, since the neighbours have taken some of a missed particle's light.
        least=np.maximum(0.27 * starts.usual.mean(axis=1), 0.6 * least),
    )
    found, residual = refine(optics, pending.residual, guess, 5, judge_from=3, capacity=capacity)
    is_found = found.brightness[:, 0] > 0
    history = np.concatenate([starts.history[:, 1:], found.position[:, None]], axis=1)
    starts = select(starts._replace(history=history), is_found)
    added = select(found, is_found), starts.identity, np.ones(len(starts.identity), bool)
    known = pending.particles, pending.identity, pending.is_confirmed
    return Pending(pending.frame, *join(known, added), residual), starts
