from typing import get_args

import jax
import numpy as np
import pandas
import pymatreader
import pytest
import scipy.integrate
import scipy.signal
import xarray

from dynax.cli._forecast_options import METHODS
from dynax.forecast import continue_series
from dynax.forecast._methods import Method
from dynax.io import read_series


def test_the_command_offers_every_method():
    assert sorted(METHODS) == sorted(get_args(Method))


def test_a_table_with_missing_rows_is_continued_as_a_table_with_its_equations(run, tmp_path):
    def lorenz63(s, _):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    times = 3 + np.arange(700) / 50
    values = scipy.integrate.odeint(lorenz63, [1, 1, 20], times, rtol=1e-11, atol=1e-11)
    table = pandas.DataFrame(np.column_stack([times, values]), columns=["Time (s)", *"xyz"])
    table[:600].drop(range(300, 320)).to_csv("a.csv", sep=";", decimal=",", index=False)
    results = run("forecast a.csv --steps 100")
    assert results["equations"][1] == "dy/dt = 28·x - 1·y - 1·x·z"
    assert results["trust_horizon"] == pytest.approx(2)
    found = pandas.read_csv(results["output"])
    assert list(found) == list(table) and (tmp_path / results["figure"]).exists()
    np.testing.assert_allclose(found, table[600:], atol=1e-5)


@pytest.mark.long
def test_a_published_run_is_continued_in_its_own_layout(run, real_data):
    (path,) = (real_data / "kuramoto-sivashinsky").glob("*.mat")
    results = run("forecast --frames :180 --steps 71 --method polynomial --out f.npy", path)
    assert results["equations"][0].startswith("duu/dt = - 1·uu_xx - 1·uu_xxxx - 0.5·(uu^2)_x")
    np.testing.assert_allclose(
        np.load("f.npy"), pymatreader.read_mat(path)["uu"][:, 180:], atol=1e-9
    )


def test_all_fields_of_a_labelled_file_are_continued_with_their_times_and_holes(run):
    phase = 0.3 * np.arange(130, dtype="f4")[:, None, None] + np.arange(12, dtype="f4").reshape(
        3, 4
    )
    fields = {"u": np.sin(phase), "v": 100 * np.cos(phase)}
    fields["u"][:, 0, 0] = np.nan
    dims, times = ("time", "y", "x"), 5 + 0.5 * np.arange(130)
    data = xarray.Dataset({name: (dims, x) for name, x in fields.items()}, {"time": times})
    data.isel(time=slice(100)).to_netcdf("a.nc")
    found = xarray.load_dataset(run("forecast a.nc --steps 30 --method autoregression")["output"])
    assert found.u.dtype == np.float32 and (found.v_lower < found.v_upper).all()
    np.testing.assert_allclose(found.time, times[100:])
    np.testing.assert_allclose(found.u, fields["u"][100:], atol=1e-3)
    np.testing.assert_allclose(found.v, fields["v"][100:], atol=0.1)


@pytest.mark.parametrize("shape", [(40,), (40, 1), (40, 9), (40, 1, 9), (40, 2, 5, 6)])
def test_an_array_comes_back_in_its_shape(run, shape):
    series = np.random.default_rng(0).standard_normal(shape).astype("f4")
    np.save("a.npy", series)
    results = run("forecast a.npy --steps 3 --method persistence")
    np.testing.assert_array_equal(np.load(results["output"]), series[[-1] * 3], strict=True)
    assert results["trusted_steps"] == 0 and np.load(results["upper"]).shape == (3, *shape[1:])


def test_an_index_or_unnamed_times_are_no_variables(tmp_path):
    table = pandas.DataFrame({"t": np.arange(30) / 4, "a": np.sin(np.arange(30))})
    table.to_csv(tmp_path / "indexed.csv")
    np.savetxt(tmp_path / "bare.txt", table)
    for name in ("indexed.csv", "bare.txt"):
        series = read_series(tmp_path / name)
        np.testing.assert_allclose(series.values, table[["a"]])
        assert (series.dt, series.last) == (0.25, 7.25)


@pytest.mark.parametrize(
    ("header", "time", "clock", "names"),
    [
        ("time,T,a", None, "time", ("T", "a")),
        ("Time (s),T,a", None, "Time (s)", ("T", "a")),
        ("year,T,a", None, "year", ("T", "a")),
        ("n,T,a", None, "n", ("T", "a")),
        ("n,T,a", "none", None, ("n", "T", "a")),
        ("time,T,a", "T", "T", ("time", "a")),
    ],
)
def test_the_clock_is_told_from_a_temperature(tmp_path, header, time, clock, names):
    n = np.arange(30)
    table = np.column_stack([1700 + n + 3 * (n > 9), 20 + n / 2, np.sin(n)])
    np.savetxt(tmp_path / "a.csv", table, delimiter=",", header=header, comments="")
    series = read_series(tmp_path / "a.csv", time=time)
    assert (series.header[0], series.names) == (clock, names)
    assert len(series.values) == (30 if time else 33)


def test_times_rounded_to_milliseconds_are_even(tmp_path):
    times = np.delete(np.arange(300) / 60, range(100, 200)).round(3)
    pandas.DataFrame({"time": times, "a": np.sin(times)}).to_csv(tmp_path / "a.csv", index=False)
    series = read_series(tmp_path / "a.csv")
    assert len(series.values) == 300 and series.dt == pytest.approx(1 / 60, rel=1e-4)


@pytest.mark.parametrize(("step", "out"), [("D", "f.csv"), ("MS", "f.csv"), ("90min", "f.nc")])
def test_dates_are_continued(run, step, out):
    dates = pandas.date_range("2020-01-01", periods=43, freq=step)
    table = pandas.DataFrame({"date": dates, "a": np.sin(np.arange(43))})
    table[:40].drop(3).to_csv("a.csv", index=False)
    assert (
        run(f"forecast a.csv --steps 3 --method persistence --out {out}")["time_column"] == "date"
    )
    found = xarray.load_dataset(out).time if out == "f.nc" else pandas.read_csv(out)["date"]
    assert list(pandas.to_datetime(found.values)) == list(dates[40:])


@pytest.mark.parametrize("cells", [(), (3,), (3, 1)])
def test_netcdf_keeps_its_coordinates_and_dates(run, cells):
    dates = pandas.date_range("2020-01-01", periods=43, freq="10min")
    values = np.random.default_rng(0).standard_normal((40, *cells))
    coordinates = {"time": dates[:40], "x": ("x", [7.0, 6.5, 6.0], {"units": "km"})}
    xarray.Dataset({"u": (("time", "x", "y")[: values.ndim], values)}, coordinates).to_netcdf(
        "a.nc"
    )
    found = xarray.load_dataset(run("forecast a.nc --steps 3 --method persistence")["output"])
    np.testing.assert_array_equal(found.time, dates[40:])
    assert not cells or (list(found.x), found.x.units) == ([7, 6.5, 6], "km")


def test_series_that_cannot_be_forecast_are_refused_with_the_cause(refuse):
    random = np.random.default_rng(0)
    values, uneven = random.standard_normal((99, 3)), np.arange(99) + random.uniform(0, 0.15, 99)
    scraps = np.where(np.arange(99)[:, None] % 20 < 10, np.nan, values)
    for name, array in {"short": values[:9], "flat": 0 * values, "scraps": scraps}.items():
        np.save(name, array)
    np.savez("uneven", t=uneven, u=values)
    pandas.DataFrame({"t": uneven, "a": values[:, 0]}).to_csv("uneven.csv", index=False)
    pandas.DataFrame({"t": -uneven, "a": values[:, 0]}).to_csv("backwards.csv", index=False)
    pandas.DataFrame({"day": "Monday", "a": values[:, 0]}).to_csv("text.csv", index=False)
    refuse("forecast short.npy", "short.npy: the series is too short")
    refuse("forecast flat.npy", "constant")
    refuse("forecast scraps.npy", "without a gap, and its longest stretch has 10")
    refuse("forecast uneven.npz", "unevenly sampled")
    refuse("forecast uneven.csv", "unevenly sampled")
    pandas.DataFrame({"time_s": uneven, "a": values[:, 0]}).to_csv("named.csv", index=False)
    refuse("forecast named.csv", "unevenly sampled: time_s")
    refuse("forecast named.csv --time hour", "no column named hour")
    refuse("forecast backwards.csv", "does not increase")
    refuse("forecast text.csv", "text in column day")
    refuse("forecast flat.npy --out a.xlsx", "no known output format")


@pytest.mark.parametrize("cells", [(3,), (9,), (2, 3, 3)])
def test_cells_that_were_never_measured_flatter_nothing(cells):
    noise = np.random.default_rng(0).standard_normal((200, *cells))
    whole = 290 + scipy.signal.lfilter([1], [1, -0.8], noise, axis=0)
    holed = np.concatenate([whole, np.nan * whole], axis=-1)
    expected, found = (
        continue_series(x, 1, 10, method="persistence", key=jax.random.key(0))
        for x in (whole, holed)
    )
    assert found.trusted == expected.trusted
    assert found.chosen.digits == pytest.approx(expected.chosen.digits)
    np.testing.assert_allclose(found.expected_error, expected.expected_error, rtol=0.2)
    widths = [np.nanmean(x.upper - x.lower) for x in (found, expected)]
    assert widths[0] == pytest.approx(widths[1], rel=0.1)
    assert np.isnan(found.values[..., cells[-1] :]).all()


def test_no_output_replaces_the_recording(refuse):
    for name in ("a.csv", "b-upper.csv", "c.png"):
        np.savetxt(name, np.sin(np.arange(40)))
        refuse(f"forecast {name} --out {name[0]}.csv --force", "would replace an input")
