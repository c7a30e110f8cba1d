import hashlib
import json
import pickle
from pathlib import Path

import h5py
import imagecodecs
import imageio.v3
import numpy as np
import pandas
import pytest
import scipy.io
import tifffile
import xarray

import dynax
from dynax.io import new_files, read_recording, read_series, write_fields

MOVIE = np.random.default_rng(0).integers(0, 60000, (12, 5, 7), np.uint16)
SCENE = np.random.default_rng(1).random((7, 5))
GREY = (MOVIE // 256).astype(np.uint8)


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("camera/frames", data=MOVIE.astype(">u2"), compression="gzip")
        file["camera/background"] = MOVIE[0]


def save_pages(path):
    for frame in MOVIE:
        tifffile.imwrite(path, frame, append=True)


def save_matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["movie"], file["t"] = MOVIE.transpose(0, 2, 1), np.arange(12.0)[None]
        file["movie"].attrs["MATLAB_class"] = np.bytes_("uint16")
        file["t"].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "73.mat": save_matlab_73,
    "matlab.h5": save_matlab_73,
    "lzw.tif": lambda path: tifffile.imwrite(path, MOVIE, compression="lzw"),
    "a.npy": lambda path: np.save(path, MOVIE),
    "a.npz": lambda path: np.savez_compressed(path, movie=MOVIE, rate=1000),
    "a.mat": lambda path: scipy.io.savemat(path, {"data": {"movie": MOVIE, "note": "text"}}),
    "a.h5": save_hdf5,
    "a.nc": lambda path: xarray.Dataset({"m": (("x", "y", "time"), MOVIE.T)}).to_netcdf(path),
    "classic.nc": lambda path: xarray.Dataset(
        {"m": (("t", "y", "x"), MOVIE.astype("i4"))}
    ).to_netcdf(path, engine="scipy"),
    "a.tif": lambda path: tifffile.imwrite(path, MOVIE, compression="zlib"),
    "plain.tif": lambda path: tifffile.imwrite(path, MOVIE, metadata=None),
    "imagej.tif": lambda path: tifffile.imwrite(path, MOVIE, imagej=True),
    "pages.TIFF": save_pages,
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_format_gives_the_same_movie(name, tmp_path):
    SAVERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_recording(tmp_path / name).values, MOVIE)
    part = read_recording(tmp_path, frames=slice(3, -2))
    np.testing.assert_array_equal(part.values, MOVIE[3:-2])


@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.8])
@pytest.mark.parametrize("name", SAVERS)
def test_a_truncated_file_is_refused_in_one_line(name, kept, tmp_path):
    path = tmp_path / name
    SAVERS[name](path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(dynax.InputError, match=rf"^[^\n]*{name} [^\n]*(empty|truncated)[^\n]*$"):
        read_recording(path)


def save_frames(folder, frames, suffix=".png"):
    folder.mkdir(exist_ok=True)
    for index, frame in enumerate(frames):
        imageio.v3.imwrite(folder / f"frame{index}{suffix}", frame)


def test_frames_are_read_in_natural_order_among_other_files(tmp_path):
    save_frames(tmp_path / "heart", MOVIE)
    (tmp_path / "heart" / "._frame0.png").write_text("left by macOS")
    (tmp_path / "notes.txt").write_text("paced")
    np.testing.assert_array_equal(read_recording(tmp_path).values, MOVIE)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_colour_frames_become_grey(suffix, tmp_path):
    save_frames(tmp_path, np.stack([GREY, GREY, GREY, np.full_like(GREY, 255)], axis=-1), suffix)
    np.testing.assert_array_equal(read_recording(tmp_path).values, GREY)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "frame4.png").unlink(), "followed by frame5.png"),
        (
            lambda folder: (folder / "frame4.png").write_bytes(b"\x89PNG"),
            "frame4.png cannot be read",
        ),
        (
            lambda folder: imageio.v3.imwrite(folder / "frame4.png", MOVIE[0, :3]),
            "must all be alike",
        ),
        (
            lambda folder: imageio.v3.imwrite(folder / "mask.png", MOVIE[0]),
            "more than one recording",
        ),
    ],
)
def test_a_spoilt_folder_is_refused(spoil, message, tmp_path):
    save_frames(tmp_path, MOVIE)
    spoil(tmp_path)
    with pytest.raises(dynax.InputError, match=message):
        read_recording(tmp_path)


def test_axes_come_from_the_option_or_the_files_own_vectors(tmp_path):
    np.save(tmp_path / "last.npy", MOVIE.transpose(1, 2, 0))
    np.testing.assert_array_equal(read_recording(tmp_path / "last.npy", axes="yxt").values, MOVIE)
    line = MOVIE[:, 0]
    scipy.io.savemat(
        tmp_path / "a.mat", {"u": line.T, "t": np.arange(12) / 4, "x": np.arange(7) * 2}
    )
    recording = read_recording(tmp_path / "a.mat")
    np.testing.assert_array_equal(recording.values, line)
    assert (recording.dt, recording.dx) == (0.25, 2)


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"a": MOVIE, "b": MOVIE}, {}, "choose one with --variable"),
        ({"a": MOVIE}, {"variable": "c"}, "no movie named 'c'"),
        ({"a": MOVIE}, {"axes": "tx"}, "give 3 different letters"),
        ({"a": MOVIE}, {"frames": slice(5, 13)}, "has frames 0:12"),
        ({"a": MOVIE * np.nan}, {}, "only NaN"),
        ({"a": MOVIE + np.inf}, {}, "infinite"),
        ({"a": MOVIE, "t": -np.arange(12)}, {}, "do not increase"),
        ({"a": MOVIE, "x": np.arange(7), "y": np.arange(5) * 3}, {}, "square"),
        ({"a": np.ones((8, 8, 100))}, {}, "yxt for time last"),
        ({"a": np.ones((9, 3, 8, 8))}, {}, "tfyx for several fields"),
        ({"u": MOVIE}, {"variable": "v", "fields": ("u", "v")}, "no movie named 'v'"),
        ({"a": MOVIE * 1j}, {}, "no real-valued array"),
        ({"a": np.zeros((0, 4, 4))}, {}, "no real-valued array"),
        ({"a": MOVIE[:5].T.copy()[:5].repeat(2, -1)}, {}, "yxt for time last"),
        ({"a": np.ones((12, 9, 12)), "t": np.arange(12)}, {}, "yxt for time last"),
        ({"a": 9 * SCENE[..., None] + MOVIE.T / 6e4}, {}, "yxt for time last"),
        ({"a": np.ones((9, 16, 20, 3))}, {}, "tyxc for colour"),
        ({"a": np.ones((16, 20, 3, 9))}, {}, "tyxc for colour"),
        ({"a": MOVIE}, {"axes": "txc"}, "7 entries along c"),
        ({"a": MOVIE, "t": np.arange(12) ** 2}, {}, "unevenly spaced t"),
    ],
)
def test_unusable_contents_are_named(arrays, options, message, tmp_path):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(dynax.InputError, match=message):
        read_recording(tmp_path / "a.npz", **options)


@pytest.mark.parametrize("suffix", [".nc", ".npy"])
def test_pieces_are_written_as_one_movie(suffix, tmp_path):
    path, movie = tmp_path / f"run{suffix}", MOVIE.astype(np.float64)
    pieces = ({"u": part, "v": -part} for part in np.array_split(movie, 5))
    write_fields(path, pieces, times=np.arange(12) / 2, dx=0.1, attributes={"seed": 3})
    for name, expected in {None: movie, "v": -movie}.items():
        found = read_recording(path, variable=name, fields=("u", "v")).values
        np.testing.assert_array_equal(found, expected, strict=True)
    if suffix == ".nc":
        data = xarray.load_dataset(path)
        assert data.v.dims == ("time", "y", "x") and data.x[1] == 0.1 and data.time[1] == 0.5
        assert data.attrs == {"seed": 3, "dynax_version": dynax.__version__, "dynax_format": 1}


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "run.nc"
    path.write_text("old")
    with pytest.raises(dynax.InputError, match="--force"):
        write_fields(path, {"u": MOVIE}, times=np.arange(12))
    with pytest.raises(dynax.InputError, match="13 times for 12 frames"):
        write_fields(path, {"u": MOVIE}, times=np.arange(13), force=True)
    with pytest.raises(KeyboardInterrupt), new_files(tmp_path / "new" / "deep" / "a.nc"):
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_vtk_has_x_running_fastest(tmp_path):
    volume = MOVIE.astype(np.float32)
    dynax.io.write_vtk(tmp_path / "a.b.vti", {"u": volume}, dx=0.5)
    written = (tmp_path / "a.b.vti").read_bytes()
    assert b'WholeExtent="0 6 0 4 0 11"' in written and b'Spacing="0.5 0.5 0.5' in written
    assert volume.tobytes() in written


def test_one_number_in_the_names_orders_the_frames(tmp_path):
    for index, frame in enumerate(MOVIE):
        imageio.v3.imwrite(tmp_path / f"cam1_t{index / 4}.png", frame)
    np.testing.assert_array_equal(read_recording(tmp_path).values, MOVIE)
    imageio.v3.imwrite(tmp_path / "cam2_t0.0.png", MOVIE[0])
    with pytest.raises(dynax.InputError, match="one channel or camera"):
        read_recording(tmp_path)


def test_colour_keeps_its_16_bits_in_png_and_in_arrays(tmp_path):
    colour = np.stack([MOVIE] * 3, axis=-1)
    for index, frame in enumerate(colour):
        (tmp_path / f"{index}.png").write_bytes(imagecodecs.png_encode(frame))
    np.testing.assert_array_equal(read_recording(tmp_path).values, MOVIE, strict=True)
    np.save(tmp_path / "a.npy", colour.transpose(1, 2, 3, 0))
    found = read_recording(tmp_path / "a.npy", axes="yxct", frames=slice(2, 5))
    np.testing.assert_array_equal(found.values, MOVIE[2:5], strict=True)


SHIFTED = np.tile(np.roll(np.arange(256, dtype=np.uint16), 9) * 257, (3, 1))


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (GREY + np.uint8(9), {"photometric": "palette", "colormap": SHIFTED}),
        (GREY, {"imagej": True, "colormap": SHIFTED}),
        (255 - GREY, {"photometric": "miniswhite"}),
        (np.stack([GREY] * 3, 1), {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_a_tiffs_values_are_the_grey_levels_that_they_stand_for(stored, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    np.testing.assert_array_equal(read_recording(tmp_path / "a.tif").values, GREY, strict=True)


def test_a_mask_from_tifffile_is_not_inverted(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", mask := np.median(GREY) < GREY)
    np.testing.assert_array_equal(read_recording(tmp_path / "a.tif").values, mask, strict=True)


def test_time_is_found_by_the_files_own_labels(tmp_path):
    last, dates = MOVIE.transpose(1, 2, 0), pandas.date_range("2020", periods=12)
    xarray.Dataset({"m": (("a", "b", "day"), last)}, {"day": dates}).to_netcdf(tmp_path / "a.nc")
    scipy.io.savemat(tmp_path / "a.mat", {"run": {"m": last, "t": np.arange(12)}})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("m", data=last).dims[2].label = "time"
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_recording(path).values, MOVIE)
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([MOVIE] * 6), metadata={"axes": "ZTYX"})
    np.testing.assert_array_equal(read_recording(tmp_path / "a.ome.tif").values[:, 2], MOVIE)


def test_space_and_channels_are_not_taken_for_time(tmp_path):
    xarray.Dataset({"m": (("z", "y", "x"), MOVIE)}).to_netcdf(tmp_path / "volume.nc")
    imageio.v3.imwrite(tmp_path / "one.png", MOVIE[0])
    tifffile.imwrite(tmp_path / "channels.tif", MOVIE[:2], imagej=True, metadata={"axes": "CYX"})
    scipy.io.savemat(tmp_path / "last.mat", {"m": MOVIE.transpose(1, 0, 2)})
    for path in tmp_path.iterdir():
        with pytest.raises(dynax.InputError, match=r"none for time|several channels|time last"):
            read_recording(path)
    np.testing.assert_array_equal(read_recording(tmp_path / "one.png", axes="tx").values, MOVIE[0])


@pytest.mark.parametrize(("rule", "days"), [("MS", 0), ("ME", 0), ("MS", 14), ("YE", 0)])
@pytest.mark.parametrize("name", ["a.nc", "a.csv"])
def test_months_are_evenly_spaced_and_continued(name, rule, days, tmp_path):
    dates = pandas.date_range("2019", periods=15, freq=rule) + pandas.Timedelta(days=days)
    data, path = pandas.DataFrame({"time": dates[:12], "v": MOVIE[:, 0, 0]}), tmp_path / name
    is_table = name == "a.csv"
    data.to_csv(path) if is_table else data.set_index("time").to_xarray().to_netcdf(path)
    series = read_series(path)
    assert series.values[:, 0].tolist() == MOVIE[:, 0, 0].tolist()
    path.unlink()
    dynax.io.write_series(path, series, np.ones((3, 1)), series.times_after(3), {}, {})
    written = (pandas.read_csv if is_table else xarray.load_dataset)(path)["time"].to_numpy()
    assert list(pandas.to_datetime(written)) == list(dates[12:])


def test_a_variable_that_is_named_like_its_file_keeps_its_name(tmp_path):
    np.savez(tmp_path / "heat.npz", heat=MOVIE)
    np.save(tmp_path / "heat.npy", MOVIE)
    assert [read_series(tmp_path / f"heat.np{end}").names for end in "zy"] == [("heat",), ("u",)]


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    np.save(tmp_path / "objects.npy", trap)
    np.savez(tmp_path / "objects.npz", movie=trap)
    for suffix in ("pkl", "npy", "npz", "mat", "h5", "nc", "tif", "csv"):
        (tmp_path / f"pickle.{suffix}").write_bytes(pickle.dumps(trap))
    for path in list(tmp_path.iterdir()):
        with pytest.raises(dynax.InputError, match="a pickle can run code"):
            read_series(path)

    np.savez(tmp_path / "noted.npz", movie=MOVIE, note=trap)
    np.testing.assert_array_equal(read_recording(tmp_path / "noted.npz").values, MOVIE)

    model = tmp_path / "model"
    dynax.training.save_model(model, {"w": np.ones(1)}, {})
    weights, description = model / dynax.training.WEIGHTS, model / dynax.training.DESCRIPTION
    np.savez(weights, w=trap)
    digest = {"weights_sha256": hashlib.sha256(weights.read_bytes()).hexdigest()}
    description.write_text(json.dumps(json.loads(description.read_text()) | digest))
    with pytest.raises(dynax.InputError, match="pickle"):
        dynax.training.load_model(model, lambda _: {"w": np.ones(1)})
    assert not trap.path.exists()
