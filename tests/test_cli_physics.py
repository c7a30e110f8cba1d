"""Anatomy on the command line, and fits of the systems that are no plain media."""

import imageio.v3
import jax
import numpy as np
import pytest
import xarray

import dynax
from dynax.analysis import r_squared
from dynax.assimilation import fit_recording
from dynax.systems import AlievPanfilov, CylinderFlow, ElectroMechanics, pacing, s1_s2


def test_simulate_builds_the_tissue_that_python_does(run):
    y, x = np.indices((12, 14))
    mask, threshold, angle, s2 = np.hypot(y - 6, x - 9) > 2, 0.05 + 0.002 * x, 5.0 * y, y > 8
    imageio.v3.imwrite("heart.png", 255 * mask.astype(np.uint8))
    np.savez("maps.npz", a=threshold, fibre_angle=angle, s2=s2)
    run(
        "simulate aliev-panfilov --steps 200 --every 20 --set anisotropy=0.4 --map mask=heart.png "
        "a=maps.npz fibre-angle=maps.npz s2=maps.npz --pace 4 --beats 2 --s1-s2 3 --pulse 0.5 1.5"
    )
    system = AlievPanfilov(
        a=threshold,
        mask=mask,
        fibres=[np.sin(np.radians(angle)), np.cos(np.radians(angle))],
        anisotropy=0.4,
        stimuli=s1_s2(pacing(x < 3, 4, 2, duration=0.5, amplitude=1.5), s2, 3),
    )
    expected = dynax.simulate(system, system.rest_state(mask.shape), 200, every=20).ys
    data = xarray.load_dataset("aliev-panfilov.nc")
    np.testing.assert_allclose(data.u, expected[:, 0], atol=1e-5)
    np.testing.assert_array_equal(data["mask"], mask)
    assert (data.pace, data.s1_s2, data.anisotropy) == (4, 3, 0.4)


@pytest.mark.parametrize("name", ["barkley", "bueno-orovio", "aliev-panfilov", "fenton-karma"])
def test_the_default_pulse_starts_a_wave(name, run):
    run(f"simulate {name} --shape 30 --steps 1000 --pace 1000")
    u = xarray.load_dataset(f"{name}.nc").u.values
    assert u[0, -1] < 0.01 and u[:, -1].max() > 0.5


def test_simulate_takes_an_obstacle(run):
    plate = np.zeros((12, 30), bool)
    plate[4:8, 9] = True
    np.save("plate.npy", plate)
    run("simulate cylinder-flow --map obstacle=plate.npy --set reynolds=10 --steps 20 --every 20")
    flow = CylinderFlow(plate, reynolds=10)
    expected = dynax.simulate(flow, flow.initial_state(jax.random.key(0)), 20).final
    np.testing.assert_allclose(
        xarray.load_dataset("cylinder-flow.nc").ux[0], expected[0], atol=1e-7
    )


@pytest.mark.long
def test_fit_finds_a_map_in_paced_tissue(run):
    truth = np.where(abs(np.arange(40) - 22) < 6, 0.5, 1.0)
    np.save("truth.npy", truth)
    np.save("flat.npy", np.ones(40))
    run("simulate aliev-panfilov --map diffusion=truth.npy --pace 500 --steps 480 --every 8")
    results = run(
        "fit aliev-panfilov aliev-panfilov.nc --map diffusion=flat.npy --pace 500 "
        "--parameters diffusion --iterations 120"
    )
    found = xarray.load_dataset(results["output"])["diffusion"].values
    assert found[19:26].mean() == pytest.approx(0.5, rel=0.1)
    assert found[5:13].mean() == pytest.approx(1.0, rel=0.1)


def test_fit_recovers_the_forcing_of_lorenz96(run):
    run("simulate lorenz96 --shape 12 --steps 100 --every 5 --transient 500 --set forcing=11")
    assert run("fit lorenz96 lorenz96.nc")["parameters"] == pytest.approx({"forcing": 11}, rel=1e-3)


@pytest.mark.long
def test_fit_recovers_a_flow(run):
    run(
        "simulate cylinder-flow --shape 18 52 --steps 120 --every 10 --transient 1000 "
        "--set reynolds=30 speed=0.06"
    )
    results = run("fit cylinder-flow cylinder-flow.nc --iterations 40")
    assert results["parameters"] == pytest.approx({"reynolds": 30, "speed": 0.06}, rel=0.02)
    assert list(results["r2_fields"]) == ["ux", "uy"] and results["r2"] > 0.999


@pytest.mark.long
def test_fit_recovers_a_flock_from_its_positions(run):
    truth = {"cohesion": 0.002, "alignment": 0.25, "separation": 0.12}
    settings = " ".join(f"{name}={value}" for name, value in truth.items())
    run(f"simulate boids --shape 40 --steps 20 --transient 30 --set box=200 {settings}")
    tracks = xarray.load_dataset("boids.nc")
    tracks[["x", "y"]].to_netcdf("tracks.nc")
    results = run("fit boids tracks.nc --set box=200")
    assert results["parameters"] == pytest.approx(truth, rel=0.02)
    fitted = xarray.load_dataset(results["output"])
    assert float(r_squared(tracks.vx.values, fitted.vx.values)) > 0.99


@pytest.mark.long
def test_fit_recovers_a_muscles_excitation_and_infers_its_motion(run):
    run(
        "simulate electro-mechanics --shape 10 10 --pace 500 --steps 1500 --every 20 "
        "--set k=7 a=0.08 padding=2"
    )
    results = run("fit electro-mechanics electro-mechanics.nc --pace 500 --set padding=2")
    expected = {"k": 7, "a": 0.08, "eps0": 0.002, "mu1": 0.2, "mu2": 0.3, "diffusion": 0.22}
    assert results["parameters"] == pytest.approx(expected, rel=0.02)
    truth, fitted = map(xarray.load_dataset, ("electro-mechanics.nc", results["output"]))
    # The lattice is taken to start relaxed, and needs some frames to catch up.
    assert r_squared(truth.area_change.values[10:], fitted.area_change.values[10:]) > 0.999


@pytest.mark.long
def test_a_muscles_motion_gives_its_contractility():
    electrical = AlievPanfilov(stimuli=pacing(np.indices((8, 8))[1] < 3, 500, 1))
    truth = ElectroMechanics(electrical, contractility=4, padding=2)
    names = ["u", "area_change"]
    movies = dynax.simulate(
        truth,
        truth.rest_state((8, 8)),
        100,
        every=10,
        observe=lambda state: [truth.outputs(state)[name] for name in names],
        include_start=True,
    ).ys
    result = fit_recording(
        ElectroMechanics(electrical, padding=2),
        np.stack(movies, axis=1),
        dt=0.8,
        output=names,
        parameters=["contractility"],
        iterations=2,
        uncertainty=False,
    )
    assert result.fit.parameters["contractility"] == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate barkley --map mask", "not like mask=heart.png"),
        ("simulate barkley --map mask=lost.png", "lost.png does not exist"),
        ("simulate barkley --map obstacle=ones.npy", "takes no map 'obstacle'"),
        ("simulate barkley --map mask=ones.npy --shape 9 9", "ones.npy has shape (8, 8)"),
        ("simulate barkley --map mask=zeros.npy", "0 everywhere"),
        ("simulate barkley --map a=gaps.npy", "a finite number for every cell"),
        ("simulate barkley --map eps=zeros.npy", "eps must be finite and positive"),
        ("simulate barkley --map a=ones.npy --set a=1", "both --set and --map"),
        ("simulate barkley --map a=tracks.npz", "name the array 'a'"),
        ("simulate barkley --set fibre_angle=30", "give both or neither"),
        ("simulate barkley --beats 2", "give --pace"),
        ("simulate barkley --pace 5 --s1-s2 3", "--beats N"),
        ("simulate barkley --pace 0.05", "overlap"),
        ("simulate barkley --map s2=ones.npy", "give --s1-s2"),
        ("simulate barkley --map mask=right.npy --s1-s2 3", "s2 lies outside the mask"),
        ("simulate boids --pace 5", "no excitable tissue"),
        ("fit barkley movie.npy --dx 1 --dt 1 --invert --pace 5", "--units model"),
        ("fit boids tracks.npz --dt 1", "fit the fields x and y"),
        ("fit boids tracks.npz --dt 1 --fields x z", "has the fields x, y, vx, vy"),
        ("fit electro-mechanics movie.npy --dx 1 --dt 1 --parameters mass", "area_change too"),
    ],
)
def test_bad_anatomy_and_missing_fields_are_refused(command, message, refuse):
    random = np.random.default_rng(0).random
    for name, value in {"ones": 1.0, "zeros": 0.0, "gaps": np.nan}.items():
        np.save(name, np.full((8, 8), value))
    np.save("right.npy", np.indices((8, 8))[1] > 4)
    np.save("movie.npy", random((9, 8, 8)))
    np.savez("tracks.npz", x=random((9, 5)), vx=random((9, 5)))
    refuse(command, message)
