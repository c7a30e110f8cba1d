"""Layers and networks. They take one sample, with its channels last."""

from dynax.nn._autoencoder import Autoencoder
from dynax.nn._diffusion import Diffusion
from dynax.nn._esn_fit import ESNSearch, fit_esn, search_esn
from dynax.nn._layers import (
    BATCH_AXIS,
    Activation,
    BatchNorm,
    Conv,
    Dense,
    Downsample,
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
from dynax.nn._local_esn import LocalESN
from dynax.nn._reservoir import Reservoir
from dynax.nn._st_lstm import STLSTM
from dynax.nn._unet import UNet
from dynax.nn._volume_autoencoder import VolumeAutoencoder

__all__ = [
    "BATCH_AXIS",
    "STLSTM",
    "Activation",
    "Autoencoder",
    "BatchNorm",
    "Conv",
    "Dense",
    "Diffusion",
    "Downsample",
    "Dropout",
    "ESNSearch",
    "Flatten",
    "Layer",
    "LocalESN",
    "MaxPool",
    "Reservoir",
    "Sequential",
    "UNet",
    "Upsample",
    "VolumeAutoencoder",
    "fit_esn",
    "from_patches",
    "on_multiple",
    "search_esn",
    "smelu",
    "to_patches",
]
