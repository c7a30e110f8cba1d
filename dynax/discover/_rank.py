"""Which assumption fits: several structures, judged by free runs on held-out data."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray
from tqdm import tqdm

from dynax._errors import InputError
from dynax.core import precision_of
from dynax.discover._build import ORDERS
from dynax.discover._distil import formulas, with_more_terms
from dynax.discover._examples import Examples
from dynax.discover._fit import SHOTS, Target, on_host, order_of, trained, untrained
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Motion
from dynax.discover._rollouts import LEAST_PAST, Course, Rollouts
from dynax.discover._trajectories import LEAST_SAMPLES, Trajectories
from dynax.discover._windows import followable

LEAST_RUN, LONGEST_RUN = 50, 256
"""In samples, and in the solver's steps."""
LOST = 0.25
"""Runs end where even the best has this share of the error of standing still."""
ALIKE, NEGLIGIBLE = 1.1, 0.002
"""Errors count as equal within this factor, plus this share of that of standing still."""
STRAYS = 0.05
SETTLED = 0.03
"""A structure that leaves less than this share needs no more general one to be tried."""
LONG_WINDOW, PAYS, EXACT = 128, 0.8, 3e-4
"""For a formula: its steps; what more terms must gain; and the error that needs none."""
ENERGIES = ("hamiltonian", "friction")


class Candidate(NamedTuple):
    model: NeuralODE
    rmse: float
    """Of q in its units, over the held-out runs."""
    runs: Rollouts

    @property
    def structure(self) -> str:
        return self.model.layout.structure


@dataclasses.dataclass(frozen=True)
class Discovery:
    ranking: list[Candidate]
    """By their errors, but for the first: the most restrictive of those as good as the best."""
    formula: Candidate | None
    """The first structure's field in few terms, if that does as well."""
    samples: int
    """In each run."""
    baselines: dict[str, float]
    """The errors of standing still, and of moving in a straight line."""
    training: Trajectories

    @property
    def best(self) -> Candidate:
        """A formula that does as well is preferred, since it holds beyond the data too."""
        return self.formula or self.ranking[0]


def discover(
    data: Trajectories,
    structures: Sequence[str] | None = None,
    *,
    key: PRNGKeyArray,
    held_out: Trajectories | None = None,
    samples: int | None = None,
    width: int | None = None,
    progress: bool = False,
) -> Discovery:
    """Fit each structure, rank them by free runs on held-out data, and look for a formula.

    Args:
        data: From `trajectories` or `from_table`.
        structures: Names as in `fit`. By default all that suit the data, but for "thesis".
        held_out: By default a fifth of the tracks, or the last fifth of each if they are few.
        samples: In each run. By default as many as can be forecast, and at least 50.
        width: Of the networks' hidden layers.
    """
    orders = {name: order_of(name, data) for name in structures or _suitable(data)}
    data, held_out = _split(data) if held_out is None else (data, held_out)
    examples = {order: Examples(Motion.of(data, order)) for order in set(orders.values())}
    course = _course(held_out, samples, [own.motion for own in examples.values()])

    def judged(model: NeuralODE, examples: Examples, on: Target | None = None) -> Candidate:
        model = trained(model, examples, key, on=on)
        runs = course.follow(model)
        return Candidate(model, runs.rmse(), runs)

    def attempt(name: str, separable: bool = True) -> Candidate:
        bar.set_postfix_str(name)
        own = examples[orders[name]]
        return judged(untrained(own.motion, name, key, separable, width), own)

    names = [name for name in ORDERS if name in orders]
    bar = tqdm(names, "fitting", leave=False, disable=None if progress else True)
    with precision_of(data.values):
        found: dict[str, Candidate] = {}
        for name in bar:
            if not (structures or orders[name] == 1) and "drift" in found:
                judge = _Judge.of(course, list(found.values()), samples)
                if judge.error(found["drift"]) < SETTLED * judge.still:
                    break
            found[name] = attempt(name)
        judge = _Judge.of(course, list(found.values()), samples)
        for name in (name for name in ENERGIES if name in found):
            is_poor = judge.error(found[name]) > SETTLED * judge.still
            is_beaten = "free" in found and judge.rank(found)[0].structure == "free"
            if is_beaten or (is_poor and "free" not in found):
                general = attempt(name, separable=False)
                found[name] = found[name] if judge.is_as_good(found[name], general) else general
        judge = _Judge.of(course, list(found.values()), samples)
        ranking = judge.rank(found)
        formula = _formula(ranking[0], examples[ranking[0].model.layout.order], judge, judged)
    ranking = [own._replace(model=on_host(own.model)) for own in ranking]
    formula = formula and Candidate(on_host(formula.model), judge.error(formula), formula.runs)
    baselines = {"still": judge.still, "straight": course.straight().rmse(judge.samples)}
    return Discovery(ranking, formula, judge.samples, baselines, data)


@dataclasses.dataclass(frozen=True)
class _Judge:
    samples: int
    still: float

    @classmethod
    def of(cls, course: Course, candidates: list[Candidate], samples: int | None) -> "_Judge":
        """Chaos defeats every model in the end, and would then make them all look alike."""
        still, samples = course.still(), samples or course.samples
        least = max(min(LEAST_RUN, samples), still.lead[:, 0].max())
        while samples > least and min(c.runs.rmse(samples) for c in candidates) > LOST * still.rmse(
            samples
        ):
            samples = max(least, int(0.8 * samples))
        return cls(int(samples), still.rmse(samples))

    def error(self, candidate: Candidate) -> float:
        return candidate.runs.rmse(self.samples)

    def is_as_good(self, candidate: Candidate, other: Candidate) -> bool:
        return self.error(candidate) <= ALIKE * self.error(other) + NEGLIGIBLE * self.still

    def is_mostly_as_good(self, candidate: Candidate, other: Candidate) -> bool:
        """A run that leaves the training data says little about an assumption."""
        own, others = (each.runs.median(self.samples) for each in (candidate, other))
        is_usual = own <= ALIKE * others + NEGLIGIBLE * self.still
        is_bounded = self.error(candidate) < self.error(other) + STRAYS * self.still
        return self.is_as_good(candidate, other) or (is_usual and is_bounded)

    def rank(self, candidates: dict[str, Candidate]) -> list[Candidate]:
        """The candidates come with the most restrictive first."""
        scored = [own._replace(rmse=self.error(own)) for own in candidates.values()]
        by_error = sorted(scored, key=self.error)
        first = next(own for own in scored if self.is_mostly_as_good(own, by_error[0]))
        return [first, *(own for own in by_error if own is not first)]


def _formula(
    network: Candidate, examples: Examples, judge: _Judge, judged: Callable[..., Candidate]
) -> Candidate | None:
    """The shortest that is as good as the network, with any further terms that clearly pay."""
    is_precise, is_random = network.rmse < SETTLED * judge.still, examples.motion.is_random
    examples = dataclasses.replace(examples, steps=LONG_WINDOW) if is_precise else examples
    on = "derivatives" if is_random else "trajectories"
    trials = (judged(own, examples, on) for own in formulas(network.model, examples.motion))
    best = next((trial for trial in trials if judge.is_as_good(trial, network)), None)
    if best is None or is_random or not is_precise or judge.error(best) < EXACT * judge.still:
        return best
    longer = judged(with_more_terms(best.model, examples.windows(SHOTS)[0]), examples, on)
    return longer if judge.error(longer) < PAYS * judge.error(best) else best


def _suitable(data: Trajectories) -> list[str]:
    if Motion.of(data, 1).is_random and not data.has_p:
        orders = {1}
    else:
        orders = {2} if data.has_p else {1, 2}
    unsuited = ("thesis", "divergence-free") if data.axes < 2 else ("thesis",)
    return [name for name, order in ORDERS.items() if order in orders and name not in unsuited]


def _split(data: Trajectories) -> tuple[Trajectories, Trajectories]:
    length = data.last - data.first + 1
    wanted = LEAST_RUN + LEAST_PAST + 1
    long = np.unique(data.track[length >= min(wanted, np.quantile(length, 0.8))])
    if len(long) >= 5:
        is_held = np.isin(data.track, long[2::5])
    else:
        is_held = data.left < np.maximum(length // 5, np.minimum(wanted, 2 * length // 3))
    training = data.select(~is_held)
    if np.sum(training.left > 0) < LEAST_SAMPLES:
        raise InputError(
            f"{len(data)} samples are too few to learn from some and check by the rest; record more"
        )
    return training, data.select(is_held)


def _course(data: Trajectories, samples: int | None, motions: list[Motion]) -> Course:
    step = min(motion.step for motion in motions)
    past = LEAST_PAST * any(motion.lacks_p for motion in motions)
    if samples is None:
        pieces = followable(data, step)
        lengths = pieces.last - pieces.first
        past = min(past, int(lengths.max()) // 2)
        usual, longest = int(0.8 * (np.median(lengths) - past)), int(lengths.max()) - past
        affordable = math.ceil(LONGEST_RUN * step / data.interval)
        samples = max(min(usual, affordable), min(LEAST_RUN, longest))
    return Course.of(data, samples, step, past=past)
