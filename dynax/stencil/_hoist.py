"""Split a function of one cell into what all cells share and what each must compute."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jaxtyping import Array, PyTree

Bind = Callable[[core.JaxprEqn, list[Any]], Sequence[Any]]


def trace(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[core.Jaxpr, PyTree]:
    """A function's equations, with inner `jit` calls opened, and the shapes of its results."""
    with jax.disable_jit():
        return jax.make_jaxpr(function, return_shape=True)(*arguments)


def bind(equation: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def read(values: dict[Any, Any], variable: Any) -> Any:
    return variable.val if isinstance(variable, core.Literal) else values[variable]


def evaluate(equations: Sequence[core.JaxprEqn], values: dict[Any, Any], bind: Bind = bind) -> None:
    """Add the results of the equations to `values`."""
    for equation in equations:
        outputs = bind(equation, [read(values, variable) for variable in equation.invars])
        values.update(zip(equation.outvars, outputs, strict=True))


def hoist(
    function: Callable[..., PyTree], *arguments: PyTree
) -> tuple[Callable[..., PyTree], list[Array]]:
    """Compute now everything that does not depend on the arguments.

    Returns `rest` and `constants`, with `rest(constants, *arguments) == function(*arguments)`.
    `rest` closes over no array, as a kernel and a custom adjoint require. Its divisions by a
    constant have become multiplications, which cost a fraction as much.
    """
    closed, results = trace(function, *arguments)
    jaxpr = closed.jaxpr
    shared = dict(zip(jaxpr.constvars, closed.consts, strict=True))

    def is_shared(variable: Any) -> bool:
        return isinstance(variable, core.Literal) or variable in shared

    equations = []
    for equation in jaxpr.eqns:
        if all(map(is_shared, equation.invars)):
            evaluate([equation], shared)
        else:
            equations.append(equation)

    def is_scaling(equation: core.JaxprEqn) -> bool:
        return (
            equation.primitive is jax.lax.div_p
            and is_shared(equation.invars[1])
            and jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating)  # pyright: ignore
        )

    # A constant is a shared variable, and whether its reciprocal is what is needed.
    uses = [(variable, False) for variable in jaxpr.outvars]
    scalings = {id(equation) for equation in equations if is_scaling(equation)}
    for equation in equations:
        inverted = [False, True] if id(equation) in scalings else [False] * len(equation.invars)
        uses += zip(equation.invars, inverted, strict=True)
    variables = [(v, inverted) for v, inverted in uses if isinstance(v, core.Var)]
    keys = list(dict.fromkeys(use for use in variables if use[0] in shared))
    constants = [1 / shared[v] if inverted else shared[v] for v, inverted in keys]

    def rest(constants: Sequence[Array], *arguments: PyTree) -> PyTree:
        given = dict(zip(keys, constants, strict=True))
        values = {variable: value for (variable, inverted), value in given.items() if not inverted}
        values.update(zip(jaxpr.invars, jax.tree.leaves(arguments), strict=True))
        for equation in equations:
            if id(equation) in scalings:
                top, bottom = equation.invars
                scale = 1 / bottom.val if isinstance(bottom, core.Literal) else given[bottom, True]
                values[equation.outvars[0]] = read(values, top) * scale
            else:
                evaluate([equation], values)
        outputs = [read(values, variable) for variable in jaxpr.outvars]
        return jax.tree.unflatten(jax.tree.structure(results), outputs)

    return rest, [jnp.asarray(constant) for constant in constants]
