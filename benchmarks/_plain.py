"""Reaction-diffusion as an expert would write it without dynax, with every constant baked in."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

Update = Callable[..., tuple[Any, ...]]
"""One Euler step, from the array library, the unscaled stencil sum and the fields."""


def barkley(xp: Any, lap: Any, u: Any, v: Any) -> tuple[Any, ...]:
    reaction = u * (1.0 - u) * (u - (v * (1 / 0.75) + 0.06 / 0.75))
    return u + 0.02 * lap + (0.01 / 0.08) * reaction, v + 0.01 * (u * u * u - v)


def bueno_orovio(
    xp: Any, lap: Any, u: Any, v: Any, w: Any, s: Any, smooth: bool
) -> tuple[Any, ...]:
    def rise(x: Any) -> Any:
        return 0.5 + 0.5 * xp.tanh(x)

    def gate(threshold: float, width: float) -> Callable[[Any, Any], Any]:
        if not smooth:
            return functools.partial(xp.where, u >= threshold)
        opened = rise((u - threshold) * (1 / width))
        return lambda above, below: below + opened * (above - below)

    fast, slow, rest = gate(0.3, 0.03), gate(0.015, 0.003), gate(0.006, 0.0012)
    excess = fast(u - 0.3 + (fast(0.0, 0.024674) if smooth else 0.0), 0.0)
    tau_w = 70.0 - 50.0 * rise(65.0 * (u - 0.03))
    tau_so = 43.0 - 42.8 * rise(2.0 * (u - 0.65))
    outward = slow(1 / tau_so - w * s * (1 / 2.8723), u * (1 / 6.0))
    du = 0.2 * lap + v * excess * (1.58 - u) * (1 / 0.11) - outward
    dv = fast(-v * (1 / 1.4506), slow(-v * (1 / 1150.0), (1.0 - v) * (1 / 60.0)))
    dw = slow(-w * (1 / 280.0), (rest(0.94, 1.0 - u * (1 / 0.07)) - w) / tau_w)
    ds = (rise(2.0994 * (u - 0.9087)) - s) * slow(1 / 3.0, 1 / 2.7342)
    return u + 0.1 * du, v + 0.1 * dv, w + 0.1 * dw, s + 0.1 * ds


def stencil_sum(u: jax.Array, style: str) -> jax.Array:
    """Over every axis but the first, which is the ensemble, with no-flux edges."""
    total = -2.0 * (u.ndim - 1) * u
    padded = jnp.pad(u, [(0, 0)] + [(1, 1)] * (u.ndim - 1), mode="edge")
    for axis in range(1, u.ndim):
        size, cut = u.shape[axis], functools.partial(jax.lax.slice_in_dim, u, axis=axis)
        for side, edge in ((1, 0), (-1, size - 1)):
            if style == "pad":
                index = [slice(None)] + [slice(1, -1)] * (u.ndim - 1)
                index[axis] = slice(1 - side, size + 1 - side)
                total += padded[tuple(index)]
            elif style == "concatenate":
                parts = [cut(0, 1), cut(0, -1)] if side > 0 else [cut(1, size), cut(-1, size)]
                total += jnp.concatenate(parts, axis)
            else:
                widths = [(side, -side, 0) if k == axis else (0, 0, 0) for k in range(u.ndim)]
                is_edge = jax.lax.broadcasted_iota(jnp.int32, u.shape, axis) == edge
                total += jnp.where(is_edge, u, jax.lax.pad(u, 0.0, widths))
    return total


def run(update: Update, fields: Sequence[jax.Array], steps: int, style: str, unroll: int) -> Any:
    def step(fields: Any, _: None) -> tuple[Any, None]:
        fields = update(jnp, stencil_sum(fields[0], style), *fields)
        return (jax.lax.optimization_barrier(fields) if unroll > 1 else fields), None

    return jax.lax.scan(step, tuple(fields), length=steps, unroll=unroll)[0]


def torch_job(update: Update, states: Any, steps: int) -> Callable[[], Any]:
    """`torch.compile` of one step, with the whole run captured as a CUDA graph."""
    import torch

    @torch.compile
    def step(*fields: Any) -> tuple[Any, ...]:
        u = fields[0]
        padded = torch.nn.functional.pad(u[:, None], (1, 1) * (u.ndim - 1), mode="replicate")[:, 0]
        total = -2.0 * (u.ndim - 1) * u
        for axis in range(1, u.ndim):
            for shifted in (slice(0, -2), slice(2, None)):
                inner = [shifted if k == axis else slice(1, -1) for k in range(1, u.ndim)]
                total = total + padded[(slice(None), *inner)]
        return update(torch, total, *fields)

    fields = [field.contiguous() for field in torch.tensor(states, device="cuda").unbind(1)]
    step(*step(*fields))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = functools.reduce(lambda fields, _: step(*fields), range(steps), fields)

    def job() -> Any:
        graph.replay()
        torch.cuda.synchronize()
        return result[0]

    job.inputs = fields  # the graph reads this memory, so it must outlive the function
    return job
