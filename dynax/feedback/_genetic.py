"""A genetic algorithm on a fixed-point code, in which no flipped bit can make a NaN."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from dynax._errors import InputError
from dynax.core import require_count

Codes = Int[Array, "members genes"]
Cost = Callable[[Float[Array, " genes"]], Float[Array, ""]]

MOST_BITS = 24
"""What float32 holds exactly."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Breeding:
    """The first three defaults are those of Herzog et al. (2020)."""

    members: int = 100
    generations: int = 200
    mutation: float = 0.3
    """The probability that a child's gene mutates."""
    flip: float = 0.3
    """The probability that each bit of a mutating gene flips."""
    bits: int = 8
    at_once: int | None = None
    """How many members are evaluated side by side under `vmap`; by default all."""

    def __post_init__(self) -> None:
        require_count("members", self.members, least=2)
        require_count("generations", self.generations, least=0)
        if self.at_once is not None:
            require_count("at_once", self.at_once)
        if require_count("bits", self.bits, least=2) > MOST_BITS:
            raise InputError(f"a gene has at most {MOST_BITS} bits, not {self.bits}")
        for name in ("mutation", "flip"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {getattr(self, name)}")


class Champions(NamedTuple):
    """The best member at the start, and after each generation."""

    genes: Float[Array, "generations+1 genes"]
    costs: Float[Array, " generations+1"]


def evolve(
    cost: Cost,
    chromosomes: int | Int[ArrayLike, " genes"],
    breeding: Breeding | None = None,
    *,
    key: PRNGKeyArray,
) -> Champions:
    """Minimise `cost` over genes in [−1, 1). A cost of NaN counts as infinite.

    `chromosomes` is the number of genes, or one label for each in ascending order: genes with one
    label are crossed over at one cut. The first member is all zeros, and the others start at
    random. Each generation breeds as many children as it has members, and the better half of
    both survives.
    """
    breeding = breeding or Breeding()
    if not jnp.ndim(chromosomes):
        chromosomes = jnp.zeros(require_count("the number of genes", chromosomes), int)
    labels, half = jnp.asarray(chromosomes), 2 ** (breeding.bits - 1)
    start_key, key = jax.random.split(key)

    def costs_of(codes: Codes) -> Float[Array, " members"]:
        costs = jax.lax.map(cost, codes / half - 1, batch_size=breeding.at_once or len(codes))
        if jnp.shape(costs) != (len(codes),):
            raise InputError(f"the cost must be one number, not an array {jnp.shape(costs)[1:]}")
        return jnp.where(jnp.isnan(costs), jnp.inf, costs)

    def generation(carry: tuple[Codes, Codes, Array], key: PRNGKeyArray) -> tuple[tuple, tuple]:
        children, parents, costs = carry
        costs = jnp.concatenate([costs, costs_of(children)])
        # Stable, so that a child must be better than a parent to replace it.
        best = jnp.argsort(costs, stable=True)[: breeding.members]
        parents, costs = jnp.concatenate([parents, children])[best], costs[best]
        cross_key, mutation_key = jax.random.split(key)
        children = mutate(cross(parents, labels, cross_key), breeding, mutation_key)
        return (children, parents, costs), (parents[0] / half - 1, costs[0])

    shape = (breeding.members, len(labels))
    first = jax.random.randint(start_key, shape, 0, 2 * half, jnp.int32).at[0].set(half)
    # The first members enter as children of unscored copies, so the cost is compiled only once.
    start = (first, first, jnp.full(breeding.members, jnp.inf))
    keys = jax.random.split(key, breeding.generations + 1)
    return Champions(*jax.lax.scan(generation, start, keys)[1])


def cross(parents: Codes, labels: Int[Array, " genes"], key: PRNGKeyArray) -> Codes:
    """Each child takes the head of each chromosome from one parent, and the tail from another."""
    members, genes = parents.shape
    lots = jax.random.uniform(key, (members, 2 + genes))
    one = (lots[:, 0] * members).astype(int)
    other = (one + 1 + (lots[:, 1] * (members - 1)).astype(int)) % members
    start, stop = (jnp.searchsorted(labels, labels, side) for side in ("left", "right"))
    cut = start + (lots[:, 2 + start] * (stop - start + 1)).astype(int)
    return jnp.where(jnp.arange(genes) < cut, parents[one], parents[other])


def mutate(codes: Codes, breeding: Breeding, key: PRNGKeyArray) -> Codes:
    # Random bits are the main cost for a small network, so each word makes two 16-bit lots.
    words = jax.random.bits(key, (breeding.bits // 2 + 1, *codes.shape), jnp.uint32)
    lots = [half for word in words for half in (word >> 16, word & 0xFFFF)]
    flips = sum(
        (lot < round(breeding.flip * 2**16)).astype(codes.dtype) << bit
        for bit, lot in enumerate(lots[1 : breeding.bits + 1])
    )
    return jnp.where(lots[0] < round(breeding.mutation * 2**16), codes ^ flips, codes)
