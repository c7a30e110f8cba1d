"""A learned vector field that is the same at every cell, but for a forcing."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import Adjoint, Loop, Parameter, cast_floats, scan_steps
from dynax.forecast import _evaluate as evaluate
from dynax.forecast._forecaster import AbstractForecaster, Frame, Frames, jittered, per_field
from dynax.forecast._start import present_state
from dynax.forecast._terms import Orders, Tap, Term, name_of, symbol
from dynax.nn import Dense
from dynax.stencil import on_cpu
from dynax.systems._exponential import etdrk4
from dynax.systems._runge_kutta import EULER, RK4, Tableau, explicit_step, unfused

Scheme = Literal["euler", "rk4", "dop853", "etdrk4"]
Entry = tuple[int, Term]
"""A term, with the field in whose rate it stands."""

STAGES: dict[Scheme, int] = {"euler": 1, "rk4": 4, "dop853": 12, "etdrk4": 4}
MOST_SHOWN = 12
MOST_WRITTEN_OUT = 24


class RateNetwork(eqx.Module):
    """One layer of tanh units between a cell's taps and its rates."""

    hidden: Dense
    readout: Float[Array, "units fields"]
    taps: tuple[Tap, ...] = eqx.field(static=True)

    def units(self, values: evaluate.Values, taps: Sequence[Tap]) -> Float[Array, "units *space"]:
        own = evaluate.rows_of(values, [taps.index(tap) for tap in self.taps])
        return jnp.moveaxis(jnp.tanh(self.hidden(jnp.moveaxis(own, 0, -1))), -1, 0)


class VectorField(AbstractForecaster):
    """`d frame/dt = Σ coefficient·term + network(taps) + forcing`. Its state is a frame.

    Under "etdrk4" each field's terms that are linear in itself are solved exactly, mode by mode.
    """

    entries: tuple[Entry, ...] = eqx.field(static=True)
    coefficients: Float[Array, " entries"]
    """For cells of size 1."""
    forcing: Float[Array, "fields *space"]
    network: RateNetwork | None
    periodic: bool = eqx.field(static=True)
    scheme: Scheme = eqx.field(static=True)
    substeps: int
    dt: Parameter
    noise: Float[Array, " fields"]
    """How far a frame lies from its forecast, which is the noise if the model is right."""
    gain: Parameter
    """How much `start` trusts a frame over the model: 1 for data without noise."""
    history: int = eqx.field(static=True)

    prefers_float64: ClassVar[bool] = True

    def start(self, past: Frames, key: PRNGKeyArray | None = None) -> Frame:
        past = jittered(jnp.asarray(past)[-self.history :], self.noise, key)
        model = cast_floats(self, past.dtype)
        step = jax.jit(functools.partial(model.loop(past[0], "forward").step, t=0.0))
        return present_state(step, past, model.gain, per_field(self.noise, past[0]))

    def output(self, state: Frame) -> Frame:
        return state

    def step(self, state: Frame, t: Float[Array, ""] | float = 0.0) -> Frame:
        return cast_floats(self, state.dtype).loop(state, "forward").step(state, t)

    def check_state(self, state: Frame) -> None:
        if (shape := getattr(state, "shape", None)) != self.forcing.shape:
            raise InputError(f"this model's frames have shape {self.forcing.shape}, not {shape}")

    def loop(self, state: Frame, adjoint: Adjoint) -> Loop:
        self.check_state(state)

        def repeated(substep: Callable[[Array], Array]) -> Callable[[Array, Array], Array]:
            return scan_steps(
                lambda x, _: jax.lax.fori_loop(0, self.substeps, lambda _, x: substep(x), x)
            )

        dt, space = self.dt / self.substeps, state.shape[1:]
        if self.scheme == "etdrk4":
            step = etdrk4(*self._in_modes(), dt)
            return Loop(repeated(step), evaluate.analyse, lambda m: evaluate.synthesise(m, space))
        taps, rows = self._taps(self.entries), [(field, ()) for field in range(len(state))]

        @jax.jit
        def rates(frame: Frame, _: Array) -> Frame:
            if space and len(self.entries) <= MOST_WRITTEN_OUT and not self.network:
                rate = functools.partial(self._written_out, frame, taps)
                return unfused(dt, rate) if on_cpu() else rate()
            values = evaluate.read_cells(frame, taps, self.periodic)
            return self._sums(values, range(len(self.entries)), rows) + self.forcing

        return Loop(repeated(lambda x: explicit_step(_tableau(self.scheme), rates, dt, x, 0.0)))

    def _written_out(self, frame: Frame, taps: Sequence[Tap]) -> Frame:
        """The rates term by term, which for a few is one loop and four times as fast."""
        values, rates = evaluate.shifted(frame, taps, self.periodic), list(self.forcing)
        for (field, term), coefficient in zip(self.entries, self.coefficients, strict=True):
            rates[field] += math.prod((values[tap] for tap in term.taps), start=coefficient)
        return jnp.stack(rates)

    def _taps(self, entries: Sequence[Entry]) -> list[Tap]:
        terms = [term for _, term in entries]
        return evaluate.distinct_taps(terms, self.network.taps if self.network else ())

    def _sums(
        self, values: evaluate.Values, used: Sequence[int], rows: Sequence[tuple[int, Orders]]
    ) -> Float[Array, "rows *space"]:
        """For each field and derivative, the sum of the products that belong under it."""
        entries = [self.entries[i] for i in used]
        taps, sums = self._taps(entries), jnp.zeros((len(rows), *values.shape[1:]), values.dtype)
        if entries:
            products = evaluate.multiply(values, taps, [term for _, term in entries])
            belongs = np.array([[row == (f, t.derivative) for f, t in entries] for row in rows])
            weights = jnp.where(belongs, evaluate.rows_of(self.coefficients, used), 0)
            sums = jnp.tensordot(weights, products, 1, precision="highest")
        if self.network:
            units, fields = self.network.units(values, taps), range(len(self.forcing))
            belongs = np.array([[row == (f, ()) for f in fields] for row in rows], values.dtype)
            sums += jnp.tensordot(belongs @ self.network.readout.T, units, 1, precision="highest")
        return sums

    def _in_modes(self) -> tuple[evaluate.Modes, Callable[[evaluate.Modes], evaluate.Modes]]:
        """The linear part, and the rest as a function."""
        fields, *space = self.forcing.shape
        forcing = evaluate.analyse(self.forcing)
        linear, used = jnp.zeros_like(forcing), []
        for i, (field, term) in enumerate(self.entries):
            if term.taps == (Tap(field),):
                factor = symbol(term.derivative, space).astype(linear.dtype)
                linear = linear.at[field].add(self.coefficients[i] * factor)
            else:
                used.append(i)
        entries = [self.entries[i] for i in used]
        rows = {(field, term.derivative) for field, term in entries}
        rows = sorted(rows | {(f, ()) for f in range(fields) if self.network or not rows})

        @jax.jit
        def drive(modes: evaluate.Modes) -> evaluate.Modes:
            sums = self._sums(evaluate.read_modes(modes, self._taps(entries), space), used, rows)
            parts = evaluate.differentiate(evaluate.analyse(sums), [d for _, d in rows], space)
            own = ([parts[i] for i, row in enumerate(rows) if row[0] == f] for f in range(fields))
            return jnp.stack([sum(own, forcing[f]) for f, own in enumerate(own)])

        return linear, drive

    @property
    def is_sparse(self) -> bool:
        counts = np.bincount([field for field, _ in self.entries], minlength=1)
        return self.network is None and int(counts.max()) <= MOST_SHOWN

    def equations(self, names: Sequence[str] | None = None, dx: float = 1.0) -> list[str]:
        """Each field's rate in words: `u[-1]` is the cell before, and `u_x` a derivative."""
        fields = len(self.forcing)
        names = names or (["u"] if fields == 1 else [f"u{i}" for i in range(fields)])
        parts: list[list[str]] = [[] for _ in range(fields)]
        for (field, term), value in zip(self.entries, np.asarray(self.coefficients), strict=True):
            order = sum(term.derivative) + sum(sum(tap.derivative) for tap in term.taps)
            product = f"·{name_of(term, names)}" if term.taps else ""
            parts[field].append(f"{'+-'[int(value < 0)]} {abs(value) * dx**order:.6g}{product}")
        for own, forcing in zip(parts, np.asarray(self.forcing), strict=True):
            own += ["+ network"] * bool(self.network)
            own += [f"+ forcing (up to {np.abs(forcing).max():.3g})"] * bool(forcing.any())
        sums = [" ".join(own).removeprefix("+ ") or "0" for own in parts]
        return [f"d{name}/dt = {rate}" for name, rate in zip(names, sums, strict=True)]


def _tableau(scheme: Scheme) -> Tableau:
    if scheme != "dop853":
        return {"euler": EULER, "rk4": RK4}[scheme]
    method = scipy.integrate.DOP853
    return Tableau([row[:i] for i, row in enumerate(method.A.tolist())], method.B.tolist())
