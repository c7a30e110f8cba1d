"""A job that cannot fit is refused with its estimate, and one that fits is not."""

import h5py
import jax
import numpy as np
import pytest

import dynax
from dynax.cli import _simulate
from dynax.core import _memory, require_memory


@pytest.fixture
def memory(monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("it sets the size of the host's memory")
    return lambda size: monkeypatch.setattr(_memory, "_host_memory", lambda: size)


def test_the_message_gives_both_sizes(memory):
    memory(16_000_000_000)
    require_memory(16_000_000_000, "this", "use less")
    with pytest.raises(dynax.InputError, match=r"at least 1 TB .* the 16 GB .*; use less"):
        require_memory(999_900_000_000, "this", "use less")


def test_a_run_is_sized_by_what_it_records(memory):
    memory(10**8)
    system, state = dynax.systems.Barkley(), np.zeros((2, 128, 128), np.float32)
    with pytest.raises(dynax.InputError, match=r"2100 records needs at least 275 MB.*stream"):
        dynax.simulate(system, state, 2100, every=1)
    assert dynax.simulate(system, state, 2100, every=1, observe=np.sum).ys.shape == (2100,)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate barkley --shape 9000 9000 9000", "9000×9000×9000 needs at least 17.5 TB"),
        ("simulate boids --shape 2000000000", "needs at least 96 GB"),
        ("simulate cylinder-flow --shape 90000 900000", "needs at least"),
        ("fit barkley huge.h5 --dx 1 --dt 1", "huge.h5 needs at least 14 TB"),
        ("maps huge.h5 --fps 1", "huge.h5 needs at least 14 TB"),
        ("forecast huge.h5", "huge.h5 needs at least 6 TB"),
        ("forecast table.csv --steps 2000000000", "intervals, needs at least 96 GB"),
        ("track huge.h5", "one frame needs at least 80 GB"),
        ("train restore --shape 90000 90000", "training data needs at least"),
        ("train depth --shape 9000 9000 9000", "training data needs at least"),
        ("study depth --scale paper", "training data needs at least 3.54 GB"),
        ("discover table.csv --width 1000000", "width 1000000 needs at least 12 TB"),
    ],
)
def test_each_command_refuses_what_cannot_fit(memory, refuse, command, message):
    memory(10**9)
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("movie", (100, 100_000, 100_000), "u2", chunks=(1, 64, 64))
    t = np.arange(400) / 10
    np.savetxt("table.csv", np.c_[t, np.sin(t), np.cos(t)], header="t x y", comments="")
    refuse(command, message)


def test_a_fit_counts_the_hidden_fields(memory):
    movie = np.random.default_rng(0).random((10, 50, 50), np.float32)
    memory(5 * movie.nbytes)
    with pytest.raises(dynax.InputError, match="10 frames needs at least 600 kB"):
        dynax.assimilate(dynax.systems.BuenoOrovio(), movie, observe=dynax.observe.Field())


def test_files_that_are_read_whole_are_sized_first(memory, refuse):
    np.savez_compressed("a.npz", movie=np.zeros((100, 50, 50)))
    np.savetxt("a.csv", np.ones((20_000, 3)), "%d", header="frame x y", comments="")
    memory(10**4)
    with pytest.raises(dynax.InputError, match="needs at least 2 MB"):
        dynax.io.read_recording("a.npz")
    for read in (dynax.io.read_table, dynax.io.read_tracks):
        with pytest.raises(dynax.InputError, match=r"a\.csv needs at least"):
            read("a.csv")
    refuse("link a.csv --max-step 1", "a.csv needs at least")


@pytest.mark.parametrize(
    "error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9 GiB\nbuffers: …")]
)
def test_running_out_later_is_one_line(refuse, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(_simulate, "stream", fail)
    refuse("simulate lorenz96", "memory ran out")
