import json
import os
import signal
import subprocess
import sys

import imageio.v3
import jax
import numpy as np
import pytest
import xarray

import dynax
from dynax.cli._options import SYSTEMS
from dynax.cli._parser import STUDIES


def test_simulate_writes_the_librarys_run_with_its_provenance(run):
    results = run(
        "simulate barkley --shape 12 14 --steps 130 --every 4 --transient 10 --seed 5 "
        "--set eps=0.07 periodic=true --movie run.gif"
    )
    system = dynax.systems.Barkley(eps=0.07, periodic=True)
    start = dynax.simulate(system, system.initial_state(jax.random.key(5), (12, 14)), 10).final
    expected = dynax.simulate(system, start, 130, every=4, t0=0.1)
    data = xarray.load_dataset(results["output"])
    np.testing.assert_allclose(data.to_dataarray().transpose("time", ...), expected.ys, atol=1e-5)
    np.testing.assert_allclose(data.time, expected.ts, rtol=1e-6)
    assert (data.eps, data.seed, data.dynax_version) == (0.07, 5, dynax.__version__)
    assert json.loads(data.settings)["periodic"] is True
    assert len(imageio.v3.imread("run.gif")) == 32
    assert imageio.v3.imread(results["figure"]).std() > 0


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_system_runs(name, run):
    shape = [40] * max(getattr(dynax.systems, SYSTEMS[name]).dimensions)
    results = run(f"simulate {name} --steps 6 --every 2 --float64 --shape", *shape)
    found = xarray.load_dataset(results["output"]).to_dataarray().transpose("time", ...).values
    assert found.shape == (3, len(results["fields"]), *shape) and found.dtype == np.float64
    assert np.isfinite(found).all() and (found[0] != found[-1]).any()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate barkley --shape 16 16 --dt 1 --out new/a.nc", "largest stable one is 0.0594"),
        ("simulate kuramoto-sivashinsky --dt 30", "blew up at step"),
        ("simulate kuramoto-sivashinsky --shape 8 8", "grid with 1 axes"),
        ("simulate barkley --shape 0", "'0' is not a whole number"),
        ("simulate barkley --shape 8 --steps 5 --every 6", "exceeds steps"),
        ("simulate barkley --set epsilon=1", "has no 'epsilon'"),
        ("simulate barkley --set eps=-1", "eps must be finite and positive"),
        ("simulate barkley --set periodic=1", "true or false"),
        ("simulate barkley --shape 8 --fields w", "has the fields u, v"),
        ("simulate barkley --shape 99999 99999 99999", "memory"),
        ("simulate barkley --out a.txt", ".nc or .npy"),
        ("simulate barkley --out taken.npy", "--force"),
        ("simulate kuramoto-sivashinsky --seed 99999999999999999999", "not a whole number"),
        ("simulate lorenz", "invalid choice"),
        ("fit barkley lost.npy", "lost.npy does not exist"),
        ("fit barkley taken.npy", "taken.npy is empty"),
        ("fit barkley nan.npy --dx 1 --dt 1", "nan.npy holds only NaN"),
        ("fit barkley noise.npy --dx 1", "give --dt"),
        ("fit barkley noise.npy --dx 1 --dt 1 --frames 0:2", "noise.npy: a fit needs at least 3"),
        ("fit barkley noise.npy --dx 1 --dt 1 --frames 5", "not a range"),
        ("fit barkley noise.npy --dx 1 --dt 1000", "too far to follow"),
        (
            "fit kuramoto-sivashinsky noise.npy --dx 1 --dt 1",
            "noise.npy: KuramotoSivashinsky needs",
        ),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, message, refuse, tmp_path):
    (tmp_path / "taken.npy").touch()
    np.save("nan.npy", np.full((9, 8, 8), np.nan))
    np.save("noise.npy", np.random.default_rng(0).random((9, 8, 8)))
    refuse(command, message)


def test_a_command_leaves_the_signal_handlers_as_they_were(run, refuse):
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    run("simulate lorenz96 --steps 2")
    refuse("simulate lorenz", "invalid choice")
    assert signal.signal(signal.SIGTERM, before) == signal.SIG_IGN


@pytest.mark.optimised
def test_fit_recovers_what_simulate_was_given(run):
    run(
        "simulate barkley --shape 36 36 --steps 800 --every 16 --transient 200 --set a=0.8 eps=0.06"
    )
    results = run("fit barkley barkley.nc")
    expected = {"a": 0.8, "b": 0.06, "eps": 0.06, "diffusion": 0.02}
    assert results["parameters"] == pytest.approx(expected, rel=0.02)
    truth, fitted = map(xarray.load_dataset, ("barkley.nc", results["output"]))
    np.testing.assert_allclose(fitted.time, truth.time)
    assert dynax.analysis.r_squared(truth.v.values, fitted.v.values) > 0.99


@pytest.mark.long
def test_fit_finds_the_published_kuramoto_sivashinsky_coefficients(run, real_data):
    results = run("fit kuramoto-sivashinsky", real_data / "kuramoto-sivashinsky")
    assert list(results["parameters"].values()) == pytest.approx([1, 1, 1], rel=1e-3)
    assert results["r2"] > 0.999


@pytest.mark.long
def test_fit_explains_a_real_heartbeat(run, real_data):
    results = run(
        "fit aliev-panfilov --dx 0.219 --dt 0.001 --frames 257:357 --invert --iterations 100",
        real_data / "optical-mapping",
    )
    data = xarray.load_dataset(results["output"])
    assert data.measured.shape == data.v.shape == (100, 32, 32)
    explained = 1 - float(((data.fitted - data.measured) ** 2).mean() / data.measured.var())
    assert explained == pytest.approx(results["r2"], abs=1e-3) and explained >= 0.7
    onset = dynax.analysis.activation_time(data.fitted.values, level=0.5, count_start=True)
    assert onset[28, 3] + 5 < onset[3, 28], "the wave starts at the lower left"


@pytest.mark.long
def test_demo_sees_beneath_the_surface_and_forecasts(run, tmp_path):
    results = run("demo")
    metrics = results["metrics"]
    assert metrics["mae"] < 0.65 * metrics["mae_copied_surface"]
    assert metrics["mae_forecast"] < 0.8 * metrics["mae_constant"]
    assert "figure.png" in (tmp_path / results["report"]).read_text("utf-8")


def test_maps_of_a_paced_heart(run, real_data):
    results = run("maps --fps 1000 --dx 0.219 --invert", real_data / "optical-mapping")
    assert results["period"] == pytest.approx(0.150, abs=5e-4)
    onset = xarray.load_dataset(results["output"]).activation.values
    y, x = np.unravel_index(np.nanargmin(onset), onset.shape)
    assert y > 20 and x < 10, "the wave starts at the lower left"
    distance = np.hypot(*(np.indices(onset.shape) - np.reshape([y, x], (2, 1, 1))))
    assert np.corrcoef(onset.ravel(), distance.ravel())[0, 1] > 0.8


@pytest.mark.optimised
@pytest.mark.parametrize(
    "name", [pytest.param(s, marks=() if s == "cylinder" else pytest.mark.long) for s in STUDIES]
)
def test_every_study_runs(name, run, tmp_path):
    results = run(f"study {name} --scale smoke")
    assert results["metrics"] and np.isfinite(list(results["metrics"].values())).all()
    assert "| ---" in (tmp_path / results["report"]).read_text("utf-8")


def test_fit_holds_fixed_what_is_set_or_not_named(run):
    run("simulate barkley --shape 40 --steps 300 --every 10 --dx 0.2 --set eps=0.07 --out a.nc")
    results = run("fit barkley a.nc --set eps=0.07 b=0.06 --parameters a --iterations 3")
    written = xarray.load_dataset(results["output"])
    assert (written.diffusion, written.eps) == pytest.approx((0.02, 0.07))


def test_maps_find_a_scroll_waves_filament(run):
    t, _, y, x = np.indices((60, 5, 16, 16))
    np.save("scroll.npy", np.cos(2 * np.pi * t / 15 - np.arctan2(y - 7.5, x - 8.5)).astype("f4"))
    results = run("maps scroll.npy --fps 15")
    assert results["period"] == pytest.approx(1, rel=0.02) and results["filaments"] == 1
    cells = np.argwhere(xarray.load_dataset(results["output"]).filament.values)
    assert cells.tolist() == [[z, 7, 8] for z in range(5)]


@pytest.mark.skipif(sys.platform != "linux", reason="it names the cache's folder as Linux does")
def test_a_repeated_command_reuses_its_compiled_code(tmp_path):
    own = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    own |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    command = f"-m dynax simulate lorenz96 --steps 20 --force --out {tmp_path / 'a.npy'}".split()
    first, second = (
        subprocess.run([sys.executable, *command], env=own, capture_output=True, check=True).stderr
        for _ in range(2)
    )
    assert b"cache hit for 'jit__run'" not in first and b"cache hit for 'jit__run'" in second
