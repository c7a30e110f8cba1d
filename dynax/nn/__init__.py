"""Layers and networks. They take one sample, with its channels last."""

from dynax.nn._autoencoder import Autoencoder
from dynax.nn._layers import (
    BATCH_AXIS,
    Activation,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Flatten,
    Layer,
    MaxPool,
    Sequential,
    Upsample,
    from_patches,
    on_multiple,
    smelu,
    to_patches,
)
from dynax.nn._unet import UNet

__all__ = [
    "BATCH_AXIS",
    "Activation",
    "Autoencoder",
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "MaxPool",
    "Sequential",
    "UNet",
    "Upsample",
    "from_patches",
    "on_multiple",
    "smelu",
    "to_patches",
]
