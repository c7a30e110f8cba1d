"""Give a hybrid a larger eCRF, and keep its layout in step."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from dynax.core import cast_floats
from dynax.forecast._hybrid import Hybrid
from dynax.nn import ECRF


def with_induced(model: Hybrid, ecrf: ECRF) -> Hybrid:
    """With an eCRF that has other products and drafts."""
    layout = dataclasses.replace(model.layout, products=_product_shapes(ecrf))
    return dataclasses.replace(model, layout=layout, ecrf=ecrf)


def grown(model: Hybrid, key: PRNGKeyArray, **sizes: Any) -> Hybrid:
    """With a network, whose weights θ are zero; or with copies of its hidden state."""
    layout = dataclasses.replace(model.layout, **sizes)
    blank = cast_floats(layout.ecrf(key), model.centre.dtype)

    def filled(new: Array, old: Array) -> Array:
        widths = [(0, 0)] + [(0, n - m) for n, m in zip(new.shape[1:], old.shape[1:], strict=True)]
        return jnp.asarray(np.broadcast_to(np.pad(old, widths), new.shape))

    def terms(ecrf: ECRF) -> PyTree:
        return ecrf.observation, ecrf.pairwise, ecrf.hidden

    ecrf = eqx.tree_at(terms, blank, jax.tree.map(filled, terms(blank), terms(model.ecrf)))
    network = blank.network if model.ecrf.network is None else model.ecrf.network
    kept = {"products": model.ecrf.products, "draft": model.ecrf.draft, "network": network}
    ecrf = dataclasses.replace(ecrf, **kept)
    return dataclasses.replace(model, layout=layout, ecrf=ecrf)


def _product_shapes(ecrf: ECRF | None) -> tuple[tuple[int, ...], ...]:
    if ecrf is None or ecrf.products is None:
        return ()
    return *_product_shapes(ecrf.draft), (*ecrf.products.factors.shape, len(ecrf.products.limit))
