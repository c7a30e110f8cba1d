"""Layers and networks. They take one sample, with its channels last."""

from dynax.nn._autoencoder import Autoencoder
from dynax.nn._diffusion import Diffusion
from dynax.nn._ecrf import ECRF
from dynax.nn._ecrf_features import (
    AbstractFeature,
    Cosine,
    Distance,
    Interpolation,
    Mean,
    MovementPrimitive,
    Neighbours,
    Products,
    Sine,
    WeightedNeighbour,
    base_features,
)
from dynax.nn._ecrf_fit import FittedECRF, fit_ecrf, fit_noise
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
from dynax.nn._local_network import LocalNetwork, for_loops
from dynax.nn._patch_autoencoder import PatchAutoencoder
from dynax.nn._potentials import AbstractPotential, Given
from dynax.nn._reservoir import Reservoir
from dynax.nn._st_lstm import STLSTM
from dynax.nn._unet import UNet
from dynax.nn._volume_autoencoder import VolumeAutoencoder

__all__ = [
    "BATCH_AXIS",
    "ECRF",
    "STLSTM",
    "AbstractFeature",
    "AbstractPotential",
    "Activation",
    "Autoencoder",
    "BatchNorm",
    "Conv",
    "Cosine",
    "Dense",
    "Diffusion",
    "Distance",
    "Downsample",
    "Dropout",
    "ESNSearch",
    "FittedECRF",
    "Flatten",
    "Given",
    "Interpolation",
    "Layer",
    "LocalESN",
    "LocalNetwork",
    "MaxPool",
    "Mean",
    "MovementPrimitive",
    "Neighbours",
    "PatchAutoencoder",
    "Products",
    "Reservoir",
    "Sequential",
    "Sine",
    "UNet",
    "Upsample",
    "VolumeAutoencoder",
    "WeightedNeighbour",
    "base_features",
    "fit_ecrf",
    "fit_esn",
    "fit_noise",
    "for_loops",
    "from_patches",
    "on_multiple",
    "search_esn",
    "smelu",
    "to_patches",
]
