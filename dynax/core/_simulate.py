"""Run any stepper."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from dynax._errors import InputError
from dynax.core._memory import bytes_of, require_memory
from dynax.core._precision import cast_floats, float_dtype, is_traced, precision_of
from dynax.core._schedule import Clock, roll_out
from dynax.core._status import (
    NO_BAD_STEP,
    Status,
    all_finite,
    blow_up_error,
    raise_if,
    unstable_error,
)
from dynax.core._stepper import Adjoint, Loop, Path, Stepper

Observe = Callable[[PyTree], PyTree]

SMALL_RUN = 2**28
"""Bytes of states, below which tracing the observer to size its records is not worth the time."""


class Run(eqx.Module):
    """What `simulate` returns."""

    ts: Float[Array, " records"]
    """The time of each record."""
    ys: PyTree[Array]
    """The records, time first."""
    final: PyTree[Array]
    """The whole state after the last step."""
    status: Status
    path: Path = eqx.field(static=True)


def simulate(
    system: Stepper,
    state: PyTree[ArrayLike],
    steps: int,
    *,
    every: int | None = None,
    observe: Observe | None = None,
    key: PRNGKeyArray | None = None,
    t0: Float[ArrayLike, ""] = 0.0,
    include_start: bool = False,
    adjoint: Adjoint = "checkpointed",
    throw: bool = True,
) -> Run:
    """Advance a state, and record it on the way.

    Args:
        system: Any stepper. Its parameters take the state's precision.
        state: The state at `t0`.
        steps: How many steps of `system.dt` to take.
        every: Record after each this many steps. By default only the end is recorded.
        observe: A function of the state that gives a record. By default the whole state.
        key: Draws the observer's noise. Without it the records are noiseless.
        t0: The starting time.
        include_start: Record the starting state too.
        adjoint: "checkpointed" supports `grad`, holding about √steps states. "forward"
            supports `jvp`, and never uses a fused kernel.
        throw: Raise on an unstable time step or a blow-up. Otherwise see `Run.status`.
    """
    every = _check_schedule(steps, every)
    if adjoint not in get_args(Adjoint):
        raise InputError(f"adjoint must be 'checkpointed' or 'forward', not {adjoint!r}")
    if key is not None and not hasattr(observe, "sample"):
        raise InputError("a key draws an observer's noise; pass one from dynax.observe with it")
    with precision_of(state, system, observe, t0):
        state = _checked(system, state)
        _require_room(system, state, observe, steps // every + include_start)
        if throw:
            unstable, limit = _stability(system, state)
            state = raise_if(state, unstable, unstable_error, system.dt, limit)
        start = jnp.asarray(t0, float_dtype(state))
        run = _run(system, state, start, observe, key, 0, int(steps), every, include_start, adjoint)
        return _raise_on_blow_up(run) if throw else run


def stream(
    system: Stepper,
    state: PyTree[ArrayLike],
    steps: int,
    *,
    every: int | None = None,
    observe: Observe | None = None,
    key: PRNGKeyArray | None = None,
    t0: float = 0.0,
    first_step: int = 0,
    chunk_bytes: int = 2**26,
) -> Iterator[Run]:
    """`simulate` in bounded memory: consecutive runs, each with about `chunk_bytes` of records.

    A long run comes in twenty pieces or more, so that the caller can show progress. To continue
    a run, keep its `t0` and give the steps that it has taken as `first_step`.
    """
    every = _check_schedule(steps, every)
    with precision_of(state):
        state = _checked(system, state)
        unstable, limit = _stability(system, state)
        raise_if(None, unstable, unstable_error, system.dt, limit)
        start = jnp.asarray(t0, float_dtype(state))
        record_bytes = _record_bytes(state, observe)
    records = steps // every
    most = max(1, min(chunk_bytes // record_bytes, records // 20))
    per_chunk = next((n for n in range(most, most // 2, -1) if records % n == 0), most)
    for done in range(0, steps, per_chunk * every):
        count = min(per_chunk * every, steps - done)
        with precision_of(state):
            first = jnp.asarray(first_step + done)
            run = _run(system, state, start, observe, key, first, count, every)
        yield _raise_on_blow_up(run)
        state = run.final


def which_path(
    system: Stepper, state: PyTree[ArrayLike], adjoint: Adjoint = "checkpointed"
) -> Path:
    """The implementation that `simulate` would use, and the reason, without running it."""
    with precision_of(state, system):
        state = _checked(system, state)
        return cast_floats(system, float_dtype(state)).loop(state, adjoint).path


def require_count(name: str, value: Any, least: int = 1) -> int:
    """A whole number that is known before tracing."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def _check_schedule(steps: int, every: int | None) -> int:
    steps = require_count("steps", steps, least=0)
    if every is None:
        return max(steps, 1)
    if require_count("every", every) > steps > 0:
        raise InputError(f"every={every} exceeds steps={steps}, so nothing would be recorded")
    return int(every)


def _checked(system: Stepper, state: PyTree[ArrayLike]) -> PyTree[Array]:
    if not isinstance(system, Stepper):
        raise InputError(f"the system must be an instance of dynax.Stepper, not {system!r}")
    state = jax.tree.map(jnp.asarray, state)
    system.check_state(state)
    return state


def _record_bytes(state: PyTree[Array], observe: Observe | None) -> int:
    return bytes_of(jax.eval_shape(lambda state: observe(state) if observe else state, state))


def _require_room(
    system: Stepper, state: PyTree[Array], observe: Observe | None, records: int
) -> None:
    """Within a transformation, records that are not used may never be stored."""
    if records * bytes_of(state) < SMALL_RUN or is_traced((system, state, observe)):
        return
    require_memory(
        bytes_of(state) + records * _record_bytes(state, observe),
        f"a run with {records} records",
        "record less with `every` or `observe`, or take it in pieces with dynax.stream",
        platform=next(iter(jax.tree.leaves(state)[0].devices())).platform,
    )


@eqx.filter_jit
def _stability(system: Stepper, state: PyTree[Array]) -> tuple[Bool[Array, ""], Float[Array, ""]]:
    system = cast_floats(system, float_dtype(state))
    limit = jax.lax.stop_gradient(system.largest_stable_dt(state))
    return system.dt > limit, limit


def _raise_on_blow_up(run: Run) -> Run:
    step = run.status.first_bad_step
    ys, final = raise_if((run.ys, run.final), step != NO_BAD_STEP, blow_up_error, step)
    return Run(run.ts, ys, final, run.status, run.path)


@eqx.filter_jit
def _run(
    system: Stepper,
    state: PyTree[Array],
    t0: Float[Array, ""],
    observe: Any,
    key: PRNGKeyArray | None,
    steps_done: Int[Array, ""] | int,
    steps: int,
    every: int,
    include_start: bool = False,
    adjoint: Adjoint = "checkpointed",
) -> Run:
    system, observe = cast_floats((system, observe), t0.dtype)
    loop = system.loop(state, adjoint)

    def clock(step: Int[Array, "..."]) -> Float[Array, "..."]:
        return t0 + system.dt * (steps_done + step).astype(t0.dtype)

    def measure(state: PyTree, step: Int[Array, ""] | int) -> PyTree:
        if key is not None:
            return observe.sample(state, jax.random.fold_in(key, steps_done + step))
        return state if observe is None else observe(state)

    def record(carry: PyTree, index: Int[Array, ""]) -> PyTree:
        return measure(loop.leave(carry), (index + 1) * every)

    carry, ys = roll_out(loop, loop.enter(state), clock, record, steps=steps, every=every)
    if include_start:
        ys = jax.tree.map(lambda y0, y: jnp.concatenate([y0[None], y]), measure(state, 0), ys)
    ts = clock(every * jnp.arange(0 if include_start else 1, steps // every + 1))
    final = loop.leave(carry)

    replay = loop if loop.path.name == "xla" else system.loop(state, "forward")
    bad_step = _first_bad_step(replay, state, clock, steps, ~all_finite(final))
    bad_step = jnp.where(bad_step == NO_BAD_STEP, bad_step, steps_done + bad_step)
    unstable, limit = _stability(system, state)
    return Run(ts, ys, final, Status(bad_step, ~unstable, limit), loop.path)


def _first_bad_step(
    loop: Loop, state: PyTree[Array], clock: Clock, steps: int, failed: Bool[Array, ""]
) -> Int[Array, ""]:
    """Replay a failed run one step at a time. A good run pays for no checks on the way."""

    def still_finite(search: tuple[Int[Array, ""], PyTree]) -> Bool[Array, ""]:
        step, carry = search
        return failed & (step < steps) & all_finite(loop.leave(carry))

    def one_more(search: tuple[Int[Array, ""], PyTree]) -> tuple[Int[Array, ""], PyTree]:
        step, carry = search
        return step + 1, jax.lax.stop_gradient(loop.advance(carry, clock(step[None])))

    start = (jnp.asarray(0), loop.enter(jax.lax.stop_gradient(state)))
    return jnp.where(failed, jax.lax.while_loop(still_finite, one_more, start)[0], NO_BAD_STEP)
