import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dynax


def check_on_cpus(*argument_lists):
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.devices_check", *arguments],
            cwd=Path(__file__).parent.parent,
            env=os.environ | {"JAX_PLATFORMS": "cpu"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for arguments in argument_lists
    ]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == 0 and "agree" in output, output
    return {re.search(r"agree (\S+)", output)[1] for output in outputs}


@pytest.mark.long
def test_four_devices_and_two_processes_give_the_values_gradients_and_training_of_one():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    assert len(check_on_cpus([], [coordinator, "0"], [coordinator, "1"])) == 1


@pytest.mark.parametrize(("devices", "message"), [(7, "share equally"), (1000, "cannot use 1000")])
def test_a_grid_that_cannot_be_shared_is_refused(devices, message):
    with pytest.raises(dynax.InputError, match=message):
        dynax.simulate(dynax.systems.Barkley(devices=devices), np.zeros((2, 1000), np.float32), 1)


def test_an_ensemble_needs_members():
    with pytest.raises(dynax.InputError, match="one entry per member"):
        dynax.ensemble(lambda a, b: a + b)(np.ones(3, np.float32), np.ones(4, np.float32))
