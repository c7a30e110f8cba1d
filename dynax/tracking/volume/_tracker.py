"""Time-resolved tracking: predict each track, refine it on the images, and add what is left."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy.spatial import KDTree

from dynax._errors import InputError
from dynax.tracking._assign import assign
from dynax.tracking._blocks import capacity_for
from dynax.tracking._histograms import NEIGHBOURS
from dynax.tracking._mixture import MOST_EXAMPLES, Predictor, fit_mixture, predict
from dynax.tracking._neighbours import centre_and_spacing, nearest
from dynax.tracking.volume._links import first_links
from dynax.tracking.volume._optics import Optics
from dynax.tracking.volume._particles import Particles, is_repeat, join, new_particles, select
from dynax.tracking.volume._pending import BACKWARDS, CONFIRMED, Pending, Starts, extend_back
from dynax.tracking.volume._refine import refine
from dynax.tracking.volume._scene import Scene
from dynax.tracking.volume._score import Points
from dynax.tracking.volume._survey import Setup, check_cameras

HISTORY = 5
FEWEST_EXAMPLES = 200
USUAL_REACH = 24.0
"""The longest first step that is looked for, in pixels, unless the tracks or the user say more."""
LEARN_EVERY = 8
KEPT_BY_OLD, KEPT_BY_YOUNG, KEPT_BY_SINGLE = 0.35, 0.42, 0.45
"""The share of its usual brightness that a track must show to go on."""
PASSES = 16


class _Tracks(NamedTuple):
    identity: Int[np.ndarray, " n"]
    history: Float[np.ndarray, "n history 3"]
    """NaN before the first point. Across a gap it holds the predictions."""
    length: Int[np.ndarray, " n"]
    missed: Int[np.ndarray, " n"]
    usual: Float[np.ndarray, "n camera"]
    offset: Float[np.ndarray, "n camera 2"]


class Tracker:
    """Follows particles through a stream of frames, in the manner of Shake-The-Box.

    Each call takes one frame's images and returns the frames that have become final, which lag by
    six. `finish` returns the rest.

    Args:
        setup: From `survey`. The spots' shape goes on being measured.
        max_step: The farthest that a new particle moves in a frame, in the calibration's unit.
        gap: For how many frames in a row a confirmed track may go unseen.
        predictor: Replaces the Gaussian mixture, which is fitted to the tracks so far.
        state: What `state` was in an earlier run, to go on from there.
    """

    def __init__(
        self,
        setup: Setup,
        *,
        max_step: float | None = None,
        gap: int = 2,
        predictor: Predictor | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> None:
        if gap < 0 or not (max_step is None or 0 < max_step < np.inf):
            raise InputError("max_step must be a positive distance, and gap zero or more frames")
        self.optics, self._clean = optics, _ = setup
        self.max_step, self.gap, self._given = max_step, gap, predictor
        self._history = max(HISTORY, predictor.history if predictor else 0)
        self._frame, self._born, self._capacity, self._is_steady = 0, 0, 0, False
        self._tracks = self._new_tracks(new_particles(np.empty((0, 3)), len(optics.cameras)))
        self._examples = np.empty((0, self._history + 1, 3), np.float32)
        self._pending: list[Pending] = []
        self.tracks, self._numbers = 0, np.empty((0, 2), int)
        """How many tracks have been reported, and the numbers of those that may go on."""
        self._fitted: dict[bool, Predictor] = {}
        if state:
            self._restore(state)

    @property
    def state(self) -> dict[str, Any]:
        """Arrays by name, from which a new tracker goes on exactly as this one would."""
        counts = [self._frame, self._born, self._capacity, self.tracks, self._is_steady]
        counts = np.array([*counts, len(self._pending)])
        parts = jax.tree.leaves(
            (counts, self._tracks, self._examples, self._numbers, self._pending)
        )
        return self.optics.arrays() | {f"part_{n}": part for n, part in enumerate(parts)}

    def _restore(self, state: Mapping[str, Any]) -> None:
        self.optics = Optics.from_arrays(state)
        *counts, waiting = state["part_0"].tolist()
        self._frame, self._born, self._capacity, self.tracks, self._is_steady = counts
        blank = Pending._make([0, Particles._make([0] * len(Particles._fields)), 0, 0, 0])
        layout = jax.tree.structure((self._tracks, 0, 0, [blank] * waiting))
        parts = layout.unflatten(state[f"part_{n + 1}"] for n in range(layout.num_leaves))
        self._tracks, self._examples, self._numbers, self._pending = parts

    def __call__(self, images: Float[ArrayLike, "camera y x"]) -> list[Points]:
        check_cameras(self.optics.cameras, np.shape(images))
        tracks = self._tracks
        scene = Scene(self.optics, self._clean(images), self._capacity)
        expected, variance = self._expect(tracks.history)
        variance *= (1 + tracks.missed[:, None]) ** 2
        scene.particles = self._predicted(scene, expected, variance)
        scene.fit(5, judge_from=3)
        single = np.flatnonzero(tracks.length == 1)
        guides = self._guides(scene, single)
        scene.add(self._probed(scene, single, guides))
        is_first = not len(tracks.length)
        scene.search(PASSES, self._frame, learn=is_first)
        is_due = not self._is_steady or self._frame % LEARN_EVERY == 0
        if is_due:
            is_old = np.append(tracks.length, 0)[scene.particles.track] >= CONFIRMED - 1
            scene.learn(is_old if is_old.sum() > len(is_old) / 10 else slice(None))
        scene.fit(3)

        found = self._linked(scene, expected, single, guides)
        self.optics, self._capacity = scene.optics, scene.capacity
        identity = self._advance(found, expected, is_due)
        self._settle(scene, found, identity)
        self._frame += 1
        ready = len(self._pending) - (CONFIRMED + BACKWARDS - 1)
        return [self._report() for _ in range(ready)]

    def finish(self) -> list[Points]:
        """The frames still held. Tracks that the recording's end cuts short need fewer points."""
        short = self._tracks.identity[self._tracks.length >= min(CONFIRMED - 1, self._frame)]
        self._pending = [frame.confirm(short) for frame in self._pending]
        return [self._report() for _ in range(len(self._pending))]

    def _report(self) -> Points:
        """The oldest frame's points. Tracks are numbered as they are first reported."""
        points = self._pending.pop(0).points(self.optics)
        new = points.particle[~np.isin(points.particle, self._numbers[:, 0])]
        numbers = np.vstack([self._numbers, np.c_[new, self.tracks + np.arange(len(new))]])
        numbers, self.tracks = numbers[np.argsort(numbers[:, 0])], self.tracks + len(new)
        later = np.concatenate([self._tracks.identity, *(p.identity for p in self._pending)])
        self._numbers = numbers[np.isin(numbers[:, 0], later)]
        return points._replace(particle=numbers[np.searchsorted(numbers[:, 0], points.particle), 1])

    def _predictor(self, backwards: bool) -> Predictor | None:
        if self._given is not None and not backwards:
            return self._given
        if backwards not in self._fitted and len(self._examples):
            examples = self._examples
            if backwards:
                # Reversed, a short example's unknown rows must still come first.
                unknown = np.isnan(examples[:, :, :1]).sum(axis=1, keepdims=True)
                order = (unknown - 1 - np.arange(examples.shape[1])[:, None]) % examples.shape[1]
                examples = np.take_along_axis(examples, order, axis=1)
            self._fitted[backwards] = fit_mixture(examples)
        return self._fitted.get(backwards)

    def _expect(
        self, history: Float[np.ndarray, "n history 3"], backwards: bool = False
    ) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"]]:
        """Where each track should be next, and the variance about that. NaN for a single point."""
        pixel, steps = self.optics.region.pixel, np.isfinite(history[:, :-1, 0]).sum(axis=1)
        expected = 2 * history[:, -1] - history[:, -2]
        variance = np.full_like(expected, (0.5 * pixel) ** 2)
        moving = np.flatnonzero(steps)
        if len(moving) and (predictor := self._predictor(backwards)) is not None:
            expected[moving], covariance = predict(predictor, history[moving])
            variance[moving] = np.diagonal(covariance, axis1=1, axis2=2)
            if not np.isfinite(expected[moving] + variance[moving]).all():
                raise InputError("the predictor returned NaN; it must allow for NaN in old rows")
        # A predictor that learns from refined positions takes its own pull on them for skill.
        return expected, 2 * variance + (0.5 * pixel / np.maximum(steps, 1)[:, None]) ** 2

    def _predicted(self, scene: Scene, expected: np.ndarray, variance: np.ndarray) -> Particles:
        """The tracks that have a velocity. Of two that have run together, the elder goes on."""
        tracks = self._tracks
        rows = np.flatnonzero((tracks.length > 1) & self.optics.region.holds(expected))
        rows = rows[np.argsort(tracks.missed[rows] * 2**20 - tracks.length[rows], kind="stable")]
        is_close = is_repeat(self.optics, expected[rows], 0)
        if is_close.any():
            # Confirmed tracks that only cross both go on.
            was_close = is_repeat(self.optics, tracks.history[rows, -1], 0, 1.5)
            rows = rows[~(is_close & (was_close | (tracks.length[rows] < CONFIRMED)))]
        return self._carried(rows, expected[rows], variance[rows], scene.least)

    def _carried(self, rows: np.ndarray, at: np.ndarray, variance: Any, least: float) -> Particles:
        tracks = select(self._tracks, rows)
        is_sure = (tracks.length >= CONFIRMED) & (tracks.missed == 0)
        share = np.where(is_sure, KEPT_BY_OLD, KEPT_BY_YOUNG)
        return new_particles(
            at,
            len(self.optics.cameras),
            brightness=tracks.usual,
            usual=tracks.usual,
            offset=tracks.offset,
            precision=1 / variance,
            least=np.maximum(share * tracks.usual.mean(axis=1), 0.82 * least),
            track=rows,
        )

    def _guides(self, scene: Scene, single: np.ndarray) -> Float[np.ndarray, "n guides 3"]:
        """The steps that the tracks around each single point have just taken, or NaN."""
        tracks = self._tracks
        old = select(scene.particles, tracks.length[scene.particles.track] >= 2)
        before = tracks.history[old.track, -1]
        steps = np.concatenate([old.position - before, np.full((1, 3), np.nan, np.float32)])
        # Ghosts lie far from any track, where cell lists are slow and a tree is not.
        tree = KDTree(before, balanced_tree=False)
        return steps[tree.query(tracks.history[single, -1], NEIGHBOURS)[1]]

    def _probed(self, scene: Scene, single: np.ndarray, guides: np.ndarray) -> Particles:
        """Try the neighbours' steps on the residual, which finds spots that show no peak."""
        start, pixel = self._tracks.history[single, -1], self.optics.region.pixel
        best = self._carried(single, start, pixel**2, scene.least)
        row, place = np.nonzero(np.isfinite(guides[..., 0]))
        block = capacity_for(scene.capacity)
        for first in range(0, len(row), block):
            own, which = row[first : first + block], place[first : first + block]
            tried = self._carried(
                single[own], start[own] + guides[own, which], pixel**2, scene.least
            )
            tried = refine(scene.optics, scene.residual, tried, 3, apart=True, capacity=block)[0]
            order = np.argsort(tried.clarity)
            order = order[tried.clarity[order] > best.clarity[own[order]]]
            for target, values in zip(best, tried, strict=True):
                target[own[order]] = values[order]
        is_good = best.evidence > np.maximum(KEPT_BY_SINGLE * best.usual.mean(axis=1), best.least)
        best = select(best, is_good & (best.clarity > 0.5))
        return select(best, np.argsort(-best.clarity))

    def _linked(
        self, scene: Scene, expected: np.ndarray, single: np.ndarray, guides: np.ndarray
    ) -> Particles:
        """Give the new particles to tracks that were lost near them, and to single points."""
        tracks, found, pixel = self._tracks, scene.particles, float(self.optics.region.pixel)
        track = found.track.copy()
        is_free = np.ones(len(tracks.length), bool)
        is_free[track[track >= 0]] = False

        lost, new = np.flatnonzero(is_free & (tracks.length > 1)), np.flatnonzero(track < 0)
        spacing = centre_and_spacing(found.position[::8], len(track))[1]
        gate = np.maximum(2.5 * pixel, min(0.05 * spacing, 10 * pixel)) * (1 + tracks.missed[lost])
        near = nearest(found.position[new], expected[lost], NEIGHBOURS, gate)
        partner = assign(near.index, (near.distance / gate[:, None]) ** 2, 1.0)
        track[new[partner[partner >= 0]]] = lost[partner >= 0]

        waiting, new = is_free[single], np.flatnonzero(track < 0)
        fastest = np.linalg.norm(np.nan_to_num(guides), axis=2).ravel()
        fastest = np.quantile(fastest, 0.9) if len(fastest) else 0.0
        reach = self.max_step or max(
            USUAL_REACH * pixel, 1.3 * fastest, min(spacing / 2, 4 * USUAL_REACH * pixel)
        )
        before, after = tracks.history[single[waiting], -1], found.position[new]
        partner = first_links(before / pixel, after / pixel, guides[waiting] / pixel, reach / pixel)
        track[new[partner[partner >= 0]]] = single[waiting][partner >= 0]
        return found._replace(track=track)

    def _new_tracks(self, born: Particles) -> _Tracks:
        count = len(born.track)
        history = np.full((count, self._history, 3), np.nan, np.float32)
        history[:, -1] = born.position
        identity, self._born = self._born + np.arange(count), self._born + count
        length = np.ones(count, int)
        return _Tracks(identity, history, length, 0 * length, _evened(born.brightness), born.offset)

    def _advance(
        self, found: Particles, expected: np.ndarray, learn: bool
    ) -> Int[np.ndarray, " n"]:
        """Move the tracks on by a frame, and return the identity of each particle."""
        old, seen = self._tracks, select(found, found.track >= 0)
        is_seen = np.zeros(len(old.length), bool)
        position, usual, offset = expected.copy(), old.usual.copy(), old.offset.copy()
        is_seen[seen.track], position[seen.track], offset[seen.track] = (
            True,
            seen.position,
            seen.offset,
        )
        rate = np.maximum(1 / (old.length[seen.track, None] + 1), 0.2)
        usual[seen.track] += rate * (_evened(seen.brightness) - usual[seen.track])
        history = np.concatenate([old.history, position[:, None]], axis=1)
        length, missed = old.length + is_seen, np.where(is_seen, 0, old.missed + 1)

        is_sure = is_seen & (length >= CONFIRMED)
        self._is_steady = bool(
            is_sure.sum() > 0.8 * len(found.track) and length.max() > 2 * HISTORY
        )
        usable = np.flatnonzero(is_sure & (old.missed == 0))
        usable = usable if len(usable) else np.flatnonzero(is_seen & (length > 2))
        if learn and len(usable) >= FEWEST_EXAMPLES // 10:
            fresh = history[usable[:: len(usable) // MOST_EXAMPLES + 1]]
            kept = self._examples[: max(0, FEWEST_EXAMPLES * 5 - len(fresh))]
            self._examples, self._fitted = np.concatenate([fresh, kept]), {}

        moved = _Tracks(old.identity, history[:, 1:], length, missed, usual, offset)
        born = self._new_tracks(select(found, found.track < 0))
        goes_on = is_seen | ((length >= CONFIRMED) & (missed <= self.gap))
        self._tracks = join(select(moved, goes_on), born)
        identity = np.append(old.identity, 0)[found.track]
        identity[found.track < 0] = born.identity
        return identity

    def _settle(self, scene: Scene, found: Particles, identity: np.ndarray) -> None:
        """Tell the waiting frames of the tracks just confirmed, and follow those tracks back."""
        tracks = self._tracks
        is_sure = np.isin(identity, tracks.identity[tracks.length >= CONFIRMED])
        new = select(tracks, (tracks.length == CONFIRMED) & (tracks.missed == 0))
        pending = [frame.confirm(new.identity) for frame in self._pending]
        pending.append(Pending(self._frame, found, identity, is_sure, scene.residual))
        earlier = range(len(pending) - CONFIRMED - 1, -1, -1)
        if earlier:
            pending[earlier[0]] = pending[earlier[0]].release(self.optics, self._capacity)
        back = np.roll(new.history[:, ::-1], self._history - CONFIRMED, axis=1)
        starts = Starts(new.identity, back, new.usual, new.offset)
        for n in earlier:
            if len(starts.identity):
                settings = (self._expect(starts.history, True), scene.least, self._capacity)
                pending[n], starts = extend_back(self.optics, pending[n], starts, *settings)
        self._pending = pending


def _evened(brightness: Float[np.ndarray, "n camera"]) -> Float[np.ndarray, "n camera"]:
    """Drawn towards the other cameras, so that a particle wins back what a ghost has taken."""
    return 0.8 * brightness + 0.2 * brightness.mean(axis=1, keepdims=True)
