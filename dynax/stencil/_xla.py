"""The path that runs everywhere: one step per pass over memory, arranged to suit XLA."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from dynax.stencil._device import on_cpu
from dynax.stencil._laplacian import neighbourhood
from dynax.stencil._rule import Inputs, Rule, Taps, Values, select

GPU_UNROLL = 8  # a lone step would copy its result back, since it cannot run in place
CELLS_WORTH_PAIRING = 2**14


@dataclasses.dataclass(frozen=True)
class XlaEngine:
    """Advances a list of fields."""

    rule: Rule
    grid: tuple[int, ...]

    def pack(self, fields: Float[Array, "fields *grid"]) -> Values:
        return list(fields)

    def unpack(self, fields: Values) -> Float[Array, "fields *grid"]:
        return jnp.stack(fields)

    def pack_map(self, values: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
        return values

    def forward(self, fields: Values, inputs: Inputs, steps: int) -> Values:
        step = functools.partial(self._step, inputs)
        if not on_cpu():
            # Without the barrier XLA merges unrolled steps, and computes each many times over.
            def fenced(fields: Values, signals: Values) -> tuple[Values, None]:
                return jax.lax.optimization_barrier(step(fields, signals)), None

            return jax.lax.scan(fenced, fields, inputs.signals, steps, unroll=GPU_UNROLL)[0]
        if steps > 1 and fields[0].size >= CELLS_WORTH_PAIRING:
            return _scan_in_pairs(step, fields, inputs.signals, steps)
        return jax.lax.scan(lambda f, s: (step(f, s), None), fields, inputs.signals, steps)[0]

    def backward(
        self, fields: Values, inputs: Inputs, steps: int, cotangent: Values, wanted: Inputs
    ) -> tuple[Values, Inputs]:
        rule = self.rule.on_grid(len(self.grid))
        unroll = 1 if on_cpu() else 2
        _, tape = jax.lax.scan(
            lambda f, s: (self._step(inputs, f, s), f), fields, inputs.signals, steps, unroll=unroll
        )

        def step_back(carry: PyTree, stored: PyTree) -> tuple[PyTree, Values]:
            (cotangent, totals), (fields, signals) = carry, stored
            now = inputs._replace(signals=signals)
            cotangent, found = rule.backward(cotangent, self._taps(cotangent), fields, now, wanted)
            return (cotangent, jax.tree.map(jnp.add, totals, found[:2])), found.signals

        zeros = jax.tree.map(jnp.zeros_like, select(inputs, wanted)[:2])
        (cotangent, totals), signals = jax.lax.scan(
            step_back, (cotangent, zeros), (tape, inputs.signals), reverse=True, unroll=unroll
        )
        return cotangent, Inputs(totals[0], totals[1], signals)

    def _taps(self, fields: Values) -> Taps:
        diffusing = fields[: self.rule.diffusing]
        return [neighbourhood(field, self.rule.offsets, self.rule.periodic) for field in diffusing]

    def _step(self, inputs: Inputs, fields: Values, signals: Values) -> Values:
        rule = self.rule.on_grid(len(self.grid))
        return rule.forward(fields, self._taps(fields), inputs._replace(signals=signals))


def _scan_in_pairs(
    step: Callable[[Values, Values], Values], fields: Values, signals: Values, steps: int
) -> Values:
    """Two steps per iteration swap two buffers, where one step would copy its result back.

    XLA's CPU compiler merges steps across an optimisation barrier, but not across a `cond`.
    """

    def step_if_due(index: Array, fields: Values) -> Values:
        now = [signal[index] for signal in signals]

        def update(part: slice) -> Values:
            return jax.lax.cond(
                index < steps, lambda: step(fields, now)[part], lambda: fields[part]
            )

        if len(fields) > 2:  # ionic models, whose fields share costly gates
            return update(slice(None))
        # Apart, the two fields' passes do not compete for the cache.
        return jax.lax.cond(
            index < steps, lambda: [*update(slice(1)), *update(slice(1, None))], lambda: fields
        )

    def pair(index: Array, fields: Values) -> Values:
        return step_if_due(2 * index + 1, step_if_due(2 * index, fields))

    return jax.lax.fori_loop(0, (steps + 1) // 2, pair, fields)
