"""The public functions that do heavy work, called as they are, with no `jit` around them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas

import dynax
from benchmarks._growth import inputs
from benchmarks._growth.inputs import key, noise, start, written
from benchmarks._growth.row import Row


def simulating(work: str, small: int, usual: int, steps: int, prepare: Callable) -> Row:
    return Row(f"{work}, {steps} steps", small, usual, lambda x: dynax.simulate(*x, steps), prepare)


def gradient(given: tuple[Any, Any]) -> Any:
    import jax

    return jax.grad(lambda system: dynax.simulate(system, given[1], 200).final.sum())(given[0])


def streamed(given: tuple[Any, Any]) -> list[float]:
    return [float(run.ys.max()) for run in dynax.stream(*given, 2000, every=10)]


def many_runs(states: np.ndarray) -> Any:
    system = dynax.systems.Barkley()
    return dynax.ensemble(lambda state: dynax.simulate(system, state, 200).final)(states % 1)


def observing(work: str, camera: Callable[[Any], Any]) -> Row:
    return Row(
        f"{work}; 11 frames of n × 601", 31, 401,
        lambda movie: camera(dynax.observe).sample_movie(movie, key()), lambda n: noise(11, n, 601),
    )  # fmt: skip


def of_voltage(function: Callable[[np.ndarray], Any]) -> Row:
    return Row("n frames of 65 × 63", 201, 1001, function, inputs.voltage)


def of_tracks(function: Callable[[Any], Any], then: Callable = lambda table: table) -> Row:
    return Row("n tracks of 101 points", 11, 1001, function, lambda n: then(inputs.tracks(n)))


def reading(name: str) -> Row:
    return Row(
        "n frames of 65 × 63", 11, 1001, lambda path: dynax.io.read_recording(path).values,
        lambda n: written(name, inputs.fluorescence(n)),
    )  # fmt: skip


def forecasting(fit: Callable[[np.ndarray], Any], cap: str = "") -> Row:
    work = f"Fit to n frames of Lorenz-96 on 13 sites{cap}, and forecast 1001"
    return Row(work, 301, 1001, lambda series: fit(series).predict(series, 1001), inputs.chaos)


def as_csv(table: Any) -> Any:
    return written("in.csv", table)


def training(steps: int) -> Any:
    network, x = dynax.nn.UNet(1, 1, key=key()), noise(41, 32, 32, 1)
    settings = dynax.training.Settings(steps=steps, batch=4)
    return dynax.training.train(network, squared_error, (x, x), (x[:3], x[:3]), settings, key=key())


def squared_error(network: Any, example: Any, key: Any) -> Any:
    return ((network(example[0]) - example[1]) ** 2).mean()


def echoes(movie: np.ndarray) -> Any:
    network = dynax.nn.LocalESN(units=64, key=key())
    return dynax.nn.fit_esn(network, movie, movie, key=key())(movie)


def searching(movie: np.ndarray) -> Any:
    return dynax.nn.search_esn((movie, movie), (movie[:21], movie[:21]), units=64, key=key())


def evolving(examples: int) -> Any:
    from dynax import feedback, nn

    x, relu = noise(examples, 3), nn.Activation("relu")
    dense = [nn.Dense(*sizes, key=key()) for sizes in [(3, 17), (17, 17), (17, 1)]]
    network = nn.Sequential([dense[0], relu, dense[1], relu, dense[2]])
    links = feedback.select_links(feedback.unit_entropies(network, x))
    breeding, data = feedback.Breeding(members=32, generations=10), (x, np.sin(x[:, :1]))
    return feedback.evolve_feedback(
        network, links, dynax.analysis.mae, data, None, breeding, key=key()
    )


FUNCTIONS = {
    "simulate-barkley": simulating(
        "n × 61 × 67", 5, 63, 200, lambda n: start("Barkley", n, 61, 67)
    ),
    "simulate-bueno-orovio": simulating(
        "n × 257", 17, 255, 200, lambda n: start("BuenoOrovio", n, 257)
    ),
    "simulate-muscle": simulating(
        "n × 101", 17, 99, 200, lambda n: start("ElectroMechanics", n, 101)
    ),
    "simulate-flow": simulating("181 × n", 261, 521, 100, lambda n: start("CylinderFlow", 181, n)),
    "simulate-kuramoto-sivashinsky": simulating(
        "n points", 63, 511, 2000, lambda n: start("KuramotoSivashinsky", n)
    ),
    "simulate-lorenz96": simulating("n sites", 41, 1001, 20_000, lambda n: start("Lorenz96", n)),
    "simulate-boids": simulating("n agents", 101, 1001, 500, inputs.flock),
    "stream": Row(
        "Barkley on n × 257, 2000 steps, 200 records", 17, 255, streamed,
        lambda n: start("Barkley", n, 257),
    ),
    "ensemble": Row(
        "n runs of Barkley on 47 × 53, 200 steps", 3, 51, many_runs, lambda n: noise(n, 2, 47, 53)
    ),
    "gradient": Row(
        "Barkley on n × 257, 200 steps", 17, 255, gradient, lambda n: start("Barkley", n, 257)
    ),
    "lyapunov": Row(
        "11 exponents of Lorenz-96 on n sites, 2000 steps", 13, 129,
        lambda x: dynax.analysis.lyapunov_spectrum(*x, 2000, count=11),
        lambda n: start("Lorenz96", n),
    ),
    "assimilate": Row(
        "Lorenz-96 on n sites to 31 frames, 20 iterations", 13, 1001,
        lambda x: dynax.assimilate(dynax.systems.Lorenz96(forcing=7.0), x, every=3, iterations=20),
        lambda n: inputs.recorded("Lorenz96", (n,), 31, 3),
    ),
    "observe-blur": observing("Blur and noise", lambda o: o.Blur(3.0) >> o.GaussianNoise(0.1)),
    "observe-low-pass": observing(
        "Low pass, resampled", lambda o: o.LowPass(9) >> o.Resample((25, 99))
    ),
    "observe-faults": observing(
        "Impulses, electrodes", lambda o: o.ImpulseNoise(0.1) >> o.Electrodes(99)
    ),
    "normalise-optical": Row(
        "n frames of 65 × 63", 201, 1001,
        lambda movie: dynax.analysis.normalise_optical(movie, invert=True), inputs.fluorescence,
    ),
    "wave-maps": of_voltage(lambda movie: dynax.analysis.wave_maps(movie)),
    "dominant-period": of_voltage(lambda movie: dynax.analysis.dominant_period(movie)),
    "phase": of_voltage(lambda movie: dynax.analysis.winding(dynax.analysis.phase(movie))),
    "errors": of_voltage(
        lambda x: [f(x, x[::-1]) for f in (dynax.analysis.rnmse, dynax.analysis.jensen_shannon)]
    ),
    "filaments": Row(
        "n × 101 × 99", 5, 103, lambda phase: dynax.analysis.filaments(phase), inputs.tangle
    ),
    "diffusion-coefficient": of_tracks(
        lambda table: dynax.analysis.diffusion_coefficient(dynax.analysis.remove_drift(table))
    ),
    "velocity-field": of_tracks(lambda table: dynax.analysis.velocity_field(table, 9)),
    "smooth-tracks": of_tracks(lambda table: dynax.analysis.smooth_tracks(table)),
    "read-tiff": reading("in.tif"),
    "read-folder": reading("in"),
    "read-netcdf": reading("in.nc"),
    "write-fields": of_voltage(lambda movie: written("out.nc", movie)),
    "write-movie": Row(
        "n frames of 65 × 63", 5, 51, lambda movie: dynax.plot.write_movie("out.gif", movie),
        inputs.voltage,
    ),
    "read-table": of_tracks(lambda path: dynax.io.read_table(path), as_csv),
    "read-tracks": of_tracks(lambda path: dynax.io.read_tracks(path), as_csv),
    "read-samples": of_tracks(lambda path: dynax.io.read_samples(path), as_csv),
    "read-series": Row(
        "n rows of 13 columns", 101, 10_001, lambda path: dynax.io.read_series(path),
        lambda n: as_csv(pandas.DataFrame(noise(n, 13)).add_prefix("v")),
    ),
    "write-tracks": of_tracks(lambda table: dynax.io.write_tracks("out.csv", table)),
    "train": Row("n steps of a U-Net, on 4 images of 32²", 3, 31, training),
    "reconstruct-apply": Row(
        "5 frames of n × 257", 17, 255,
        lambda x: dynax.reconstruct.apply(*x, units="model").whole(),
        lambda n: (inputs.restorer(), noise(5, n, 257)),
    ),
    "reconstruct-refine": Row(
        "Barkley to 21 frames of n × 53, 10 iterations", 17, 47,
        lambda x: dynax.reconstruct.refine(x[0], dynax.systems.Barkley(), x[1], iterations=10),
        lambda n: (inputs.restorer("u", "v"), inputs.recorded("Barkley", (n, 53), 21, 16)[:, 0]),
    ),
    "echo-state": Row(
        "Fit 64 units to n frames of 65 × 63, and apply them", 21, 101, echoes,
        lambda n: inputs.voltage(n)[..., None],
    ),
    "echo-state-search": Row(
        "24 reservoirs of 64 units, on n frames of 65 × 63", 21, 101, searching,
        lambda n: inputs.voltage(n)[..., None],
    ),
    "feedback": Row("n examples, 32 members, 10 generations", 101, 1001, evolving),
    "forecast-polynomial": forecasting(lambda x: dynax.forecast.fit_vector_field(x, 0.03)),
    "forecast-autoregression": forecasting(lambda x: dynax.forecast.fit_autoregression(x, 0.03)),
    "forecast-esn": forecasting(
        lambda x: dynax.forecast.fit_echo_state(x, 0.03, units=100, key=key()), " with 100 units"
    ),
    "forecast-hybrid": forecasting(
        lambda x: dynax.forecast.fit_hybrid(x, 0.03, periodic=True, steps=0, drafts=0, key=key()),
        " in closed form",
    ),
    "locate": Row(
        "Spots in n × 1023", 63, 1021, lambda image: dynax.tracking.locate(image),
        lambda n: np.resize(inputs.spots(1, 1023)[0], (n, 1023)),
    ),
    "region-centres": Row(
        "Cells in n × 1023", 63, 1021, lambda labels: dynax.tracking.region_centres(labels),
        lambda n: inputs.masks(1, (n, 1023))[0],
    ),
    "link": Row(
        "11 frames of n points", 11, 10_001, lambda table: dynax.tracking.link(table, 4, gap=2),
        lambda n: inputs.tracks(n, 11),
    ),
    "calibrate": Row(
        "A pinhole to n points", 31, 1001,
        lambda x: dynax.cameras.calibrate(x[0], x[1][0], "pinhole"), inputs.target,
    ),
    "triangulate": Row(
        "n points in four cameras", 11, 50_001, lambda x: dynax.cameras.triangulate(*x),
        lambda n: (inputs.rig(), inputs.target(n)[1]),
    ),
    "discover-fit": Row(
        "`friction` to n swings of 201 samples", 1, 7,
        lambda data: dynax.discover.fit(data, "friction", key=key()), inputs.motion,
    ),
    "seed-tracks": Row(
        "n tracks of 200 steps", 11, 5001, lambda x: dynax.discover.seed_tracks(*x, 200),
        lambda n: (inputs.track_forecaster(), noise(n, 1)),
    ),
}  # fmt: skip
