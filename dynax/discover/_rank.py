"""Which assumption fits: several structures, judged by free runs on held-out data."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import PRNGKeyArray
from tqdm import tqdm

from dynax._errors import InputError
from dynax.core import on_host, precision_of
from dynax.discover._build import EQUATIONS, ORDERS
from dynax.discover._distil import formulas, with_more_terms
from dynax.discover._examples import Examples
from dynax.discover._fit import SHOTS, Target, order_of, trained, untrained
from dynax.discover._judge import Candidate, Judge, held_out_course, split
from dynax.discover._model import NeuralODE
from dynax.discover._motion import Motion
from dynax.discover._trajectories import Trajectories
from dynax.systems import AbstractODE

SETTLED = 0.03
"""A structure that leaves less than this share needs no more general one to be tried."""
LONG_WINDOW, PAYS, EXACT = 128, 0.8, 3e-4
"""For a formula: its steps; what more terms must gain; and the error that needs none."""
LEAST_BENDING = 4
"""Tracks of fewer steps show too little of an acceleration."""
ENERGIES = ("hamiltonian", "friction")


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

    @property
    def beats_baselines(self) -> bool:
        return self.best.rmse < min(self.baselines.values())


def discover(
    data: Trajectories,
    structures: Sequence[str | AbstractODE] | None = None,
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
        structures: As in `fit`. By default all that suit the data, but for "thesis".
        held_out: By default a fifth of the tracks, or of each if they are few.
        samples: In each run. By default as many as can be forecast, and at least 50.
        width: Of the networks' hidden layers.
    """
    asked = {
        own if isinstance(own, str) else EQUATIONS: own for own in structures or _suitable(data)
    }
    if len(asked) < len(structures or ()):
        raise InputError("name each structure once, and give at most one set of equations")
    orders = {name: order_of(own, data) for name, own in asked.items()}
    data, held_out = split(data) if held_out is None else (data, held_out)
    examples = {order: Examples(Motion.of(data, order)) for order in set(orders.values())}
    course = held_out_course(held_out, samples, [own.motion for own in examples.values()])
    noise = max(own.motion.noise for own in examples.values())

    def judged(model: NeuralODE, examples: Examples, on: Target | None = None) -> Candidate:
        model = trained(model, examples, key, on=on)
        runs = course.follow(model)
        return Candidate(model, runs.rmse(), runs)

    def attempt(name: str, separable: bool = True) -> Candidate:
        bar.set_postfix_str(name)
        own = examples[orders[name]]
        return judged(untrained(own.motion, asked[name], key, separable, width), own)

    def judge_of(found: dict[str, Candidate]) -> Judge:
        return Judge.of(course, list(found.values()), noise, is_fixed=samples is not None)

    names = [name for name in (EQUATIONS, *ORDERS) if name in orders]
    bar = tqdm(names, "fitting", leave=False, disable=None if progress else True)
    with precision_of(data.values):
        found: dict[str, Candidate] = {}
        for name in bar:
            if not (structures or orders[name] == 1) and "drift" in found:
                judge = judge_of(found)
                if judge.error(found["drift"]) < SETTLED * judge.still:
                    break
            found[name] = attempt(name)
        judge = judge_of(found)
        for name in (name for name in ENERGIES if name in found):
            is_poor = judge.error(found[name]) > SETTLED * judge.still
            is_beaten = "free" in found and judge.rank(found)[0].structure == "free"
            if is_beaten or (is_poor and "free" not in found):
                general = attempt(name, separable=False)
                found[name] = found[name] if judge.is_as_good(found[name], general) else general
        judge = judge_of(found)
        ranking = judge.rank(found)
        baselines = {"still": judge.still, "straight": course.straight().rmse(judge.samples)}
        first, formula = ranking[0], None
        if first.structure != EQUATIONS and first.rmse < min(baselines.values()):
            formula = _formula(first, examples[first.model.layout.order], judge, judged)
    ranking = [own._replace(model=on_host(own.model)) for own in ranking]
    formula = formula and Candidate(on_host(formula.model), judge.error(formula), formula.runs)
    return Discovery(ranking, formula, judge.samples, baselines, data)


def _formula(
    network: Candidate, examples: Examples, judge: Judge, judged: Callable[..., Candidate]
) -> Candidate | None:
    """The shortest that is as good as the network, with any further terms that clearly pay."""
    is_random = examples.motion.is_random
    is_precise = not is_random and network.rmse < SETTLED * judge.still + 4 * judge.noise
    examples = dataclasses.replace(examples, steps=LONG_WINDOW) if is_precise else examples
    on = "derivatives" if is_random else "trajectories"
    trials = (judged(own, examples, on) for own in formulas(network.model, examples.motion))
    best = next((trial for trial in trials if judge.is_as_good(trial, network)), None)
    if best is None or not is_precise or judge.error(best) < EXACT * judge.still:
        return best
    longer = judged(with_more_terms(best.model, examples.windows(SHOTS)[0]), examples, on)
    return longer if judge.error(longer) + judge.noise < PAYS * judge.error(best) else best


def _suitable(data: Trajectories) -> list[str]:
    is_brief = np.median(data.last - data.first) < LEAST_BENDING
    if (is_brief or Motion.of(data, 1).is_random) and not data.has_p:
        orders = {1}
    else:
        orders = {2} if data.has_p else {1, 2}
    unsuited = ("thesis", "divergence-free") if data.axes < 2 else ("thesis",)
    return [name for name, order in ORDERS.items() if order in orders and name not in unsuited]
