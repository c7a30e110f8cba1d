"""Run a function of scalars on a vector of GPU lanes, in operations that Mosaic lowers well."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import partial_eval
from jaxtyping import Array, Float, PyTree

from dynax.stencil._hoist import bind, evaluate, read, trace

LANES = 128

Lanes = Float[Array, " lanes"]


class NotLanewiseError(Exception):
    """The function does something that the kernel cannot; the message names it."""


class Machine(NamedTuple):
    """The operations that only the kernel's back end can express."""

    place: Callable[[Array], Array]
    """Puts a value that may be the same in all lanes into per-lane registers."""
    reciprocal: Callable[[Lanes], Lanes]
    """One hardware instruction, where an IEEE division is a branching routine."""


def _logistic(machine: Machine, x: Lanes, slope: float = 1.0) -> Lanes:
    return machine.reciprocal(1 + jnp.exp2(x * (-slope / math.log(2))))


def _integer_power(machine: Machine, x: Lanes, y: int) -> Lanes:
    power = functools.reduce(jnp.multiply, [x] * abs(y)) if y else jnp.ones_like(x)
    return machine.reciprocal(power) if y < 0 else power


def _power(x: Lanes, y: Lanes) -> Lanes:
    size = jnp.where(y == 0, jnp.ones_like(x), jnp.exp(y * jnp.log(jnp.abs(x))))
    is_whole, is_even = (z.astype(jnp.int32).astype(z.dtype) == z for z in (y, 0.5 * y))
    signed = jnp.where(is_even, size, jnp.where(is_whole, -size, jnp.nan * size))
    return jnp.where(x < 0, signed, size)


def _expm1(x: Lanes) -> Lanes:
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
    return jnp.where(jnp.abs(x) < 0.1, series, jnp.exp(x) - 1)


def _log1p(x: Lanes) -> Lanes:
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x * (1 / 5 - x * (1 / 6))))))
    return jnp.where(jnp.abs(x) < 0.1, series, jnp.log(1 + x))


def _convert(x: Array, new_dtype: Any) -> Array:
    if new_dtype == jnp.bool_:
        return x if x.dtype == jnp.bool_ else x != 0
    if x.dtype == jnp.bool_:
        x = jnp.where(x, jnp.ones(LANES, jnp.float32), jnp.zeros(LANES, jnp.float32))
    return x.astype(_narrow(new_dtype))


def _narrow(dtype: Any) -> Any:
    """Python numbers are traced in 64 bits when those are on, whatever the state's type."""
    return {"f": jnp.float32, "i": jnp.int32}.get(jnp.dtype(dtype).kind, dtype)


_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_NATIVE = _COMPARISONS | {
    *("add", "sub", "mul", "neg", "abs", "sign", "min", "max", "square", "sqrt", "rsqrt"),
    *("exp", "exp2", "log", "sin", "cos", "and", "or", "not", "select_n"),
}
_REWRITES: dict[str, Callable[..., Array]] = {
    "add_any": lambda _, x, y: x + y,
    "convert_element_type": lambda _, x, new_dtype, **__: _convert(x, new_dtype),
    "copy": lambda _, x: x,
    "div": lambda machine, x, y: x * machine.reciprocal(y),
    "expm1": lambda _, x, **__: _expm1(x),
    "integer_pow": _integer_power,
    "log1p": lambda _, x, **__: _log1p(x),
    "logistic": lambda machine, x, **_: _logistic(machine, x),
    "one_minus_square": lambda _, x: (1 - x) * (1 + x),
    "pow": lambda _, x, y: _power(x, y.astype(x.dtype)),
    "stop_gradient": lambda _, x: x,
    # The hardware's own tanh is good to 11 bits only.
    "tanh": lambda machine, x, **_: 2 * _logistic(machine, x, 2.0) - 1,
}
_INSTRUCTIONS = {
    "pow": 16,
    "expm1": 10,
    "log1p": 11,
    "div": 2,
    "logistic": 4,
    "tanh": 5,
    "convert_element_type": 0,
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


@dataclasses.dataclass(frozen=True)
class Lanewise:
    """A traced function of scalars. Call it with a vector in place of each."""

    jaxpr: core.Jaxpr
    results: Any
    operations: int

    def __call__(self, *arguments: PyTree[Lanes], machine: Machine) -> PyTree[Lanes]:
        outputs = _evaluate(self.jaxpr, jax.tree.leaves(arguments), machine)
        return jax.tree.unflatten(self.results, [machine.place(output) for output in outputs])


def lanewise(function: Callable[..., PyTree], *arguments: PyTree) -> Lanewise:
    """Trace a function of scalars, or raise `NotLanewiseError`."""
    closed, results = trace(function, *arguments)
    jaxpr, _ = partial_eval.dce_jaxpr(
        closed.jaxpr, [True] * len(closed.out_avals), instantiate=True
    )
    if closed.consts:
        raise NotLanewiseError("an array inside a function with a custom derivative")
    return Lanewise(jaxpr, jax.tree.structure(results), _count_operations(jaxpr))


def _count_operations(jaxpr: core.Jaxpr) -> int:
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in _CALLS:
            total += _count_operations(equation.params[_CALLS[name]].jaxpr)
            continue
        avals: list[Any] = [variable.aval for variable in (*equation.invars, *equation.outvars)]
        if name not in _NATIVE and name not in _REWRITES:
            raise NotLanewiseError(f"the operation '{name}'")
        if any(aval.shape for aval in avals):
            raise NotLanewiseError(f"'{name}' on arrays within a cell")
        if name == "div" and avals[0].dtype.kind != "f":
            raise NotLanewiseError("integer division")
        if name == "select_n" and avals[0].dtype.kind != "b":
            raise NotLanewiseError("a choice by an integer")
        total += _INSTRUCTIONS.get(name, 1)
    return total


def _evaluate(jaxpr: core.Jaxpr, arguments: Sequence[Any], machine: Machine) -> list:
    def spread(value: Any, variable: Any) -> Array:
        if isinstance(variable, core.Literal):
            return jnp.full(LANES, value, _narrow(variable.aval.dtype))  # pyright: ignore
        return value

    def bind_on_lanes(equation: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        name = equation.primitive.name
        inputs = list(map(spread, inputs, equation.invars, strict=True))
        if name in _CALLS:
            return _evaluate(equation.params[_CALLS[name]].jaxpr, inputs, machine)
        if name in _REWRITES:
            return [_REWRITES[name](machine, *inputs, **equation.params)]
        return bind(equation, inputs)

    values = dict(zip(jaxpr.invars, arguments, strict=True))
    evaluate(jaxpr.eqns, values, bind_on_lanes)
    return [spread(read(values, variable), variable) for variable in jaxpr.outvars]
