"""The networks that a model can have, by the names that its folder stores."""

import json
from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import PRNGKeyArray

from dynax import nn
from dynax.reconstruct._echoes import WindowESN

NETWORKS: dict[str, Callable[..., nn.Layer]] = {
    "unet": nn.UNet,
    "autoencoder": nn.Autoencoder,
    "volume-autoencoder": nn.VolumeAutoencoder,
    "st-lstm": nn.STLSTM,
    "diffusion": nn.Diffusion,
    "esn": lambda enlarge, **options: WindowESN(nn.LocalESN(**options), enlarge),
}


def describe_network(kind: str, **options: Any) -> str:
    """As JSON, which unlike a dictionary can be a static field."""
    return json.dumps({"kind": kind, **options})


@eqx.filter_jit
def build_network(architecture: str, key: PRNGKeyArray) -> nn.Layer:
    options = json.loads(architecture)
    return NETWORKS[options.pop("kind")](**options, key=key)
