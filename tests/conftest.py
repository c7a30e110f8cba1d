import os
from pathlib import Path

import hypothesis
import jax
import pytest

hypothesis.settings.register_profile("dynax", derandomize=True, deadline=None, max_examples=10)
hypothesis.settings.load_profile("dynax")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def real_data():
    if "DYNAX_DATA" not in os.environ:
        pytest.skip("DYNAX_DATA does not name the folder of real recordings")
    return Path(os.environ["DYNAX_DATA"])
