"""Vector fields that are short sums of simple terms."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from dynax.discover._structures import CREEP, AbstractStructure, Scalar, State, Units, with_velocity

Term = tuple[str, tuple[int, ...]]
"""A kind, and the entries of the state that it reads."""

MOST_PRODUCTS = 40
ANGLES = (0.5, 200.0)
"""The ranges of a coordinate that may be an angle in radians."""


class Formula(AbstractStructure):
    """With half as many equations as the state has entries, they are for p, and q' = p."""

    coefficients: Float[Array, "terms equations"]
    is_used: Bool[Array, "terms equations"]
    terms: tuple[Term, ...] = eqx.field(static=True)

    is_network: ClassVar[bool] = False

    @classmethod
    def blank(cls, terms: tuple[Term, ...], equations: int) -> "Formula":
        shape = (len(terms), equations)
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, bool), terms)

    def rates(self, state: State, t: Scalar, units: Units) -> State:
        values = jnp.stack([evaluate(term, state, units.scale, jnp) for term in self.terms])
        return with_velocity(state, jnp.sum(values[:, None] * self.is_used * self.coefficients, 0))

    def table(self, names: Sequence[str]) -> dict[str, dict[str, float]]:
        given = len(names) - self.is_used.shape[1]
        table = {
            name: {rate: 1.0} for name, rate in zip(names[:given], names[given:], strict=False)
        }
        columns = (np.asarray(x).T for x in (self.coefficients, self.is_used))
        for name, values, used in zip(names[given:], *columns, strict=True):
            table[name] = {
                _label(self.terms[n], names): float(values[n]) for n in np.flatnonzero(used)
            }
        return table


def as_text(table: dict[str, dict[str, float]]) -> list[str]:
    def product(label: str, value: float) -> str:
        factors = [factor for factor in (f"{abs(value):.5g}", label) if factor != "1"]
        return f"{'-' if value < 0 else '+'} {'·'.join(factors) or '1'}"

    sums = (" ".join(itertools.starmap(product, own.items())) or "+ 0" for own in table.values())
    return [
        f"d{name}/dt = {'-' * text.startswith('-')}{text[2:]}"
        for name, text in zip(table, sums, strict=True)
    ]


def library(states: Float[np.ndarray, "samples state"], axes: int, has_v: bool) -> tuple[Term, ...]:
    """Products to degree 3, or 2 in many dimensions; sines of angles; and non-linear friction."""
    size = states.shape[1]
    degree = next((d for d in (3, 2) if math.comb(size + d, d) <= MOST_PRODUCTS), 1)
    terms: list[Term] = [
        ("product", factors)
        for count in range(degree + 1)
        for factors in itertools.combinations_with_replacement(range(size), count)
    ]
    angles = [n for n in range(axes) if ANGLES[0] < np.ptp(states[:, n]) < ANGLES[1]]
    sums = [*itertools.combinations(angles, 1), *itertools.combinations(angles[:4], 2)]
    terms += [(kind, entries) for entries in sums for kind in ("sin", "cos")]
    if size == axes:  # the cells of a flow
        kinds = ("sin cos", "cos sin", "sin sin", "cos cos")
        terms += [(kind, pair) for pair in itertools.combinations(angles[:3], 2) for kind in kinds]
    if has_v:
        speeds = range(axes, size)
        terms += [(kind, (n, *speeds)) for kind in ("drag", "dry") for n in speeds]
    return tuple(terms)


def evaluate(term: Term, state: Any, scale: Any, xp: Any) -> Any:
    """A term's value. The state's entries lie along its first axis."""
    kind, entries = term
    first, *others = [state[n] for n in entries] or [xp.ones_like(state[0])]
    if kind == "product":
        return math.prod(others, start=first)
    if kind == "drag":
        return first * xp.sqrt(sum(v**2 for v in others) + 1e-30)
    if kind == "dry":
        return first / xp.sqrt(sum(v**2 for v in others) + (CREEP * scale[entries[0]]) ** 2)
    if " " in kind:
        return math.prod(
            getattr(xp, own)(state[n]) for own, n in zip(kind.split(), entries, strict=True)
        )
    return getattr(xp, kind)(first - sum(others))


def _label(term: Term, names: Sequence[str]) -> str:
    kind, own = term[0], [names[n] for n in term[1]]
    if kind == "product":
        powers = (name + ("", "²", "³")[count - 1] for name, count in Counter(own).items())
        return "·".join(powers) or "1"
    if " " in kind:
        return "·".join(map("{}({})".format, kind.split(), own, strict=True))
    if kind in ("drag", "dry"):
        return f"{own[0]}{'·' if kind == 'drag' else '/'}|{', '.join(own[1:])}|"
    return f"{kind}({' - '.join(own)})"
