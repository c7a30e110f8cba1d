"""Link points into tracks, a frame at a time."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from dynax._errors import InputError
from dynax.tracking._assign import assign
from dynax.tracking._histograms import NEIGHBOURS, first_velocities
from dynax.tracking._mixture import HISTORY, MOST_EXAMPLES, Predictor, fit_mixture, predict
from dynax.tracking._neighbours import centre_and_spacing, nearest
from dynax.tracking._odds import log_density

REFIT_EVERY = 16
FEW_POINTS = 30
"""Fewer in a frame say little of how often tracks start: any link within the gate beats none."""


class _State(NamedTuple):
    """Arrays are replaced and never changed, so an old state stays valid."""

    frame: Any
    """The last frame's number."""
    steps: Any
    """How many frames have had tracks to continue."""
    origin: Float[np.ndarray, " axes"]
    particles: Any
    """How many tracks there have been."""
    identity: Int[np.ndarray, " tracks"]
    history: Float[np.ndarray, "tracks history axes"]
    """Across a gap it holds the predictions."""
    seen_at: Float[np.ndarray, "tracks axes"]
    missed: Int[np.ndarray, " tracks"]
    run: Int[np.ndarray, " tracks"]
    """In how many frames in a row the track was last seen."""
    examples: Float[np.ndarray, "examples history+1 axes"]
    fitted_to: Float[np.ndarray, "fitted history+1 axes"]
    tallies: Float[np.ndarray, "3 2"]
    """Recent yeses and noes: a track went on; a lost track came back; a point was new."""


class Linker:
    """Gives each point of each frame the number of its track.

    Every track is predicted, and the pairing of tracks with points that is likeliest as a whole is
    taken. The motion, and how often tracks start, end and come back, are learned on the way.

    Args:
        max_step: The farthest that a particle moves in a frame. Across a gap of n frames it may
            move n + 1 times as far.
        gap: For how many frames in a row a particle may go unseen.
        predictor: Replaces the Gaussian mixture, which is fitted to the tracks so far.
        state: What `state` was in an earlier run, to go on from there.
    """

    def __init__(
        self,
        max_step: float,
        gap: int = 0,
        predictor: Predictor | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        if not 0 < max_step < math.inf or gap < 0:
            raise InputError("max_step must be a positive distance, and gap zero or more frames")
        self.max_step, self.gap, self._given = float(max_step), gap, predictor
        has_begun = state is not None and "history" in state
        self._state = _State(*(state[n] for n in _State._fields)) if state and has_begun else None
        self._fitted: Predictor | None = None

    @property
    def state(self) -> dict[str, Any]:
        return {} if self._state is None else self._state._asdict()

    @property
    def tracks(self) -> int:
        """How many there have been. They are numbered from 0."""
        return 0 if self._state is None else int(self._state.particles)

    def __call__(
        self, points: Float[ArrayLike, "points axes"], frame: int | None = None
    ) -> Int[np.ndarray, " points"]:
        """Link the next frame. With its number, frames that were skipped count as empty."""
        points, state = np.asarray(points, float), self._state
        if not points.size and state is None:
            return np.empty(0, int)
        if not points.size and state is not None:
            points = np.empty((0, len(state.origin)))
        if points.ndim != 2 or not np.isfinite(points).all():
            raise InputError(
                "points must be finite, with a row for each and a column for each axis"
            )
        # In this order the result does not depend on the caller's, and memory is read in runs.
        order = np.argsort(points[:, -1])
        if not np.diff(points[order, -1]).all():
            order = np.lexsort(points.T)
        state = state or self._first_state(points, frame or 0)
        frame = int(state.frame) + 1 if frame is None else frame
        if frame <= state.frame or points.shape[1] != len(state.origin):
            raise InputError(f"frame {frame} is out of order, or has another number of axes")
        for _ in range(min(frame - int(state.frame) - 1, self.gap + 1)):
            if not len(state.identity):
                break
            state, _ = self._advance(state, points[:0])
        state, identities = self._advance(state, points[order] - state.origin)
        self._state, identities[order] = state._replace(frame=frame), identities.copy()
        return identities

    def _first_state(self, points: np.ndarray, frame: int) -> _State:
        axes, none = points.shape[1], np.empty(0, int)
        length = HISTORY if self._given is None else max(2, self._given.history)
        origin = np.median(points, axis=0) if self._given is None else np.zeros(axes)
        history, examples = np.empty((0, length, axes)), np.empty((0, length + 1, axes))
        tallies = np.array([[18.0, 2.0], [5.0, 5.0], [2.0, 18.0]])
        tracks = (none, history, points[:0], none, none)
        return _State(frame - 1, 0, origin, 0, *tracks, examples, examples, tallies)

    def _advance(self, state: _State, points: np.ndarray) -> tuple[_State, np.ndarray]:
        expected, covariance = self._expect(state, points)
        partner = self._pair(state, points, expected, covariance)
        is_found = partner >= 0
        expected[is_found] = points[partner[is_found]]
        history = np.concatenate([state.history, expected[:, None]], axis=1)
        is_new = np.ones(len(points), bool)
        is_new[partner[is_found]] = False
        if len(partner) and len(points):
            state = self._learn(state, history, is_found, is_new)
        _bridge(history, state, is_found)

        born, kept = points[is_new], is_found | (state.missed < self.gap)
        identities = np.empty(len(points), int)
        identities[partner[is_found]] = state.identity[is_found]
        identities[is_new] = state.particles + np.arange(len(born))
        young = np.full((len(born), *state.history.shape[1:]), np.nan)
        young[:, -1] = born
        seen_at = np.where(is_found[:, None], expected, state.seen_at)
        state = state._replace(
            particles=state.particles + len(born),
            identity=np.concatenate([state.identity[kept], identities[is_new]]),
            history=np.concatenate([history[kept, 1:], young]),
            seen_at=np.concatenate([seen_at[kept], born]),
            missed=np.append(
                np.where(is_found, 0, state.missed + 1)[kept], np.zeros(len(born), int)
            ),
            run=np.append(np.where(is_found, state.run + 1, 0)[kept], np.ones(len(born), int)),
        )
        return state, identities

    def _predictor(self, state: _State) -> Predictor | None:
        if self._given is None and self._fitted is None and len(state.fitted_to):
            self._fitted = fit_mixture(state.fitted_to)
        return self._fitted if self._given is None else self._given

    def _expect(self, state: _State, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each track should be now, and the covariance about that."""
        last, identity = state.history[:, -1], np.eye(points.shape[1])
        step, covariance = np.zeros_like(last), np.zeros((len(last), *identity.shape))
        predictor = self._predictor(state)
        has_moved = np.isfinite(state.history[:, -2, 0]) & (predictor is not None)
        old, young, persistence = np.flatnonzero(has_moved), np.flatnonzero(~has_moved), 0.0
        if predictor is not None and len(old):
            mean, covariance[old] = predict(predictor, state.history[old])
            if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
                raise InputError("the predictor returned NaN; it must allow for NaN in old rows")
            step[old], before = mean - last[old], last[old] - state.history[old, -2]
            persistence = np.clip(np.vdot(step[old], before) / (np.sum(before**2) + 1e-300), 0, 1)
        if len(young) and len(old) >= max(NEIGHBOURS, len(young) / 10):
            # A new track is expected to move like those around it.
            around = old[nearest(last[old], last[young], NEIGHBOURS).index]
            step[young] = step[around].mean(axis=1)
            scatter = step[around].var(axis=1, ddof=1).mean(axis=1)
            covariance[young] = covariance[around].mean(axis=1) + scatter[:, None, None] * identity
        elif len(young):
            guess = first_velocities(last, points, self.max_step)
            step[young], covariance[young] = guess.step[young], guess.spread**2 * identity
        # Across a gap the variance grows like time in diffusion, and like its cube in a flow.
        growth = (state.missed + 1.0) ** (1 + 2 * persistence)
        floor = (1e-3 * self.max_step) ** 2 * identity
        return last + step, (covariance + floor) * growth[:, None, None]

    def _pair(
        self, state: _State, points: np.ndarray, expected: np.ndarray, covariance: np.ndarray
    ) -> Int[np.ndarray, " tracks"]:
        if not len(points) or not len(expected):
            return np.full(len(expected), -1)
        axes, gate = points.shape[1], self.max_step * (state.missed + 1) * (1 + 1e-9)
        reach = gate + np.linalg.norm(expected - state.seen_at, axis=1)
        candidates = nearest(points, expected, NEIGHBOURS, 1.001 * reach).index
        track, place = np.nonzero(candidates >= 0)
        point = points[candidates[track, place]]
        moved = point - state.seen_at[track]
        is_allowed = np.einsum("na,na->n", moved, moved) <= gate[track] ** 2
        track, place, point = track[is_allowed], place[is_allowed], point[is_allowed]

        goes_on, returns, is_new = np.clip(state.tallies[:, 0] / state.tallies.sum(1), 0.005, 0.995)
        chance = np.where(state.missed == 0, goes_on, max(returns, 0.05))
        spacing = centre_and_spacing(points[:: len(points) // 512 + 1], len(points))[1]
        newcomers = is_new / spacing**axes
        gain = log_density(point - expected[track], track, covariance, gate)
        gain += np.log(chance / (1 - chance) / newcomers)[track]
        if len(points) < FEW_POINTS:
            # Positive, in the same order, and hardly changed where it was well above zero.
            gain = np.logaddexp(gain, 0)
        cost = np.full(candidates.shape, np.inf)
        cost[track, place] = -gain
        return assign(candidates, cost, 0.0)

    def _learn(
        self, state: _State, history: np.ndarray, is_found: np.ndarray, is_new: np.ndarray
    ) -> _State:
        outcomes = (is_found[state.missed == 0], is_found[state.missed > 0], is_new)
        tallies = 0.9 * state.tallies + [(yes.sum() + 0.1, (~yes).sum() + 0.1) for yes in outcomes]
        state = state._replace(tallies=tallies, steps=state.steps + 1)
        if self._given is not None:
            return state
        usable = np.flatnonzero(is_found & (state.run >= 2))
        is_early = state.steps <= 2 * HISTORY
        usable = usable[:: len(usable) // (MOST_EXAMPLES // (1 if is_early else 4)) + 1]
        is_seen = np.arange(HISTORY, -1, -1) <= state.run[usable, None]
        fresh = np.where(is_seen[..., None], history[usable], np.nan)
        examples = np.concatenate([state.examples, fresh])[-MOST_EXAMPLES:]
        is_due = state.steps <= HISTORY + 1 or state.steps % REFIT_EVERY == 0
        if is_due or len(examples) > 1.5 * len(state.fitted_to) or state.steps == 2 * HISTORY:
            self._fitted, state = None, state._replace(fitted_to=examples)
        return state._replace(examples=examples)


def _bridge(history: np.ndarray, state: _State, is_found: np.ndarray) -> None:
    """Spread the error of a track that is found again evenly over its gap."""
    back = np.flatnonzero(is_found & (state.missed > 0))
    ago = np.arange(history.shape[1])[::-1] / (state.missed[back, None] + 1)
    line = history[back, -1:] + ago[..., None] * (state.seen_at[back, None] - history[back, -1:])
    history[back] = np.where(ago[..., None] < 1, line, history[back])
