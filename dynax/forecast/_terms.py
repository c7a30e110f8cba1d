"""The terms that a learned vector field is made of, and the libraries that it chooses from."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from dynax._errors import InputError

Orders = tuple[int, ...]
"""A whole number for each axis of space, or none for zeros."""
Coupling = Literal["stencil", "spectral"]

MOST_TERMS = 1400
FEW_TERMS = 220


class Tap(NamedTuple):
    """A field as one cell sees it: at another cell, or differentiated."""

    field: int
    shift: Orders = ()
    derivative: Orders = ()


class Term(NamedTuple):
    """The derivative of a product of taps."""

    taps: tuple[Tap, ...]
    derivative: Orders = ()

    @property
    def is_linear(self) -> bool:
        return len(self.taps) == 1


def taps_of(fields: int, space: Sequence[int], coupling: Coupling, radius: int | None) -> list[Tap]:
    """What a cell's rate may depend on."""
    if coupling == "spectral":
        return [Tap(f, derivative=d) for f in range(fields) for d in _derivatives(len(space), 1)]
    if radius is None:
        radius = 1 if len(space) > 1 else 3 if fields == 1 else 2
    # A small ring must not offer one cell twice.
    reach = [range(-min(radius, (n - 1) // 2), min(radius, n // 2) + 1) for n in space]
    return [Tap(f, _tidy(shift)) for f in range(fields) for shift in itertools.product(*reach)]


def library(
    fields: int, space: Sequence[int], coupling: Coupling, radius: int | None, degree: int | None
) -> list[Term]:
    """The candidates for each field's rate.

    Without a `degree`: a cell's own fields to degree 3 and all taps to degree 2, as far as that
    keeps the library small.
    """
    taps, own = taps_of(fields, space, coupling, radius), [Tap(f) for f in range(fields)]
    own_degree = degree or (3 if math.comb(fields + 3, 3) <= FEW_TERMS else 2)
    tap_degree = degree or 2
    is_small = math.comb(len(taps) + tap_degree, tap_degree) <= (MOST_TERMS if degree else 80)
    if math.comb(fields + own_degree, own_degree) > MOST_TERMS or (degree and not is_small):
        raise InputError(
            f"polynomials in {len(taps)} values have over {MOST_TERMS} terms; lower the degree or "
            "the radius, or use fewer variables"
        )
    products = _monomials(own, own_degree)
    if is_small:
        products += _monomials(taps, tap_degree)
    else:
        near = [tap for tap in taps if sum(map(abs, tap.shift)) <= 1]
        products += _monomials(taps, 1) + [tuple(sorted((a, b))) for a in own for b in near]
    if coupling == "stencil":
        return [Term(product) for product in dict.fromkeys(products)]
    terms = [Term(product) for product in dict.fromkeys(products) if not _is_a_derivative(product)]
    for product in _monomials(own, own_degree)[1:]:
        highest = 4 if len(product) == 1 else 2
        terms += [Term(product, orders) for orders in _derivatives(len(space), highest)[1:]]
    return terms


def _monomials(taps: Sequence[Tap], degree: int) -> list[tuple[Tap, ...]]:
    powers = (itertools.combinations_with_replacement(sorted(taps), n) for n in range(degree + 1))
    return list(itertools.chain(*powers))


def _derivatives(axes: int, highest: int) -> list[Orders]:
    orders = itertools.product(range(highest + 1), repeat=axes)
    return [_tidy(own) for own in orders if sum(own) <= highest]


def _tidy(orders: Orders) -> Orders:
    return orders if any(orders) else ()


def _is_a_derivative(product: tuple[Tap, ...]) -> bool:
    """Whether the library has it in another form, as it has u·u_x in (u²)_x."""
    differentiated = [tap for tap in product if tap.derivative]
    fields = {tap.field for tap in product}
    if len(differentiated) != 1:
        return False
    return differentiated[0].field == min(fields)


def name_of(term: Term, names: Sequence[str]) -> str:
    """Such as `u[-1]·u[+1]` or `(u^2)_x`."""

    def subscript(orders: Orders) -> str:
        axes = "zyx"[3 - len(orders) :]
        return "_" * bool(orders) + "".join(map(str.__mul__, axes, orders, strict=True))

    def tap_name(tap: Tap) -> str:
        shift = ",".join(f"{step:+}" if step else "0" for step in tap.shift)
        return names[tap.field] + f"[{shift}]" * bool(shift) + subscript(tap.derivative)

    powers = collections.Counter(term.taps).items()
    product = "·".join(tap_name(tap) + f"^{power}" * (power > 1) for tap, power in powers)
    brackets = term.derivative and not term.is_linear
    return (f"({product})" if brackets else product) + subscript(term.derivative)


def symbol(orders: Orders, space: Sequence[int]) -> np.ndarray:
    """What a derivative multiplies the modes of `rfftn` by, for cells of size 1."""
    frequencies = [*map(np.fft.fftfreq, space[:-1]), np.fft.rfftfreq(space[-1])]
    found = np.ones([len(f) for f in frequencies], complex)
    for frequency, order in zip(np.ix_(*frequencies), orders, strict=False):
        # The highest mode of an even ring has no odd derivative.
        vanishes = (np.abs(frequency) == 0.5) & bool(order % 2)
        found = found * np.where(vanishes, 0, 1j**order * (2 * np.pi * frequency) ** order)
    return found
