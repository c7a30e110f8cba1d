"""Tables as people save them, frames in their files, and work that is resumed."""

import xml.etree.ElementTree

import imageio.v3
import numpy as np
import pandas
import pytest

from dynax import InputError, io
from dynax.io import _table

CLEAN = "frame,x,y\n0,1.5,-2.25\n1,3e-2,4\n2,5.125,6\n"
VALUES = [[0, 1.5, -2.25], [1, 0.03, 4], [2, 5.125, 6]]
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize(
    "text, encoding",
    [
        *((CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig")),
        *((CLEAN.replace(",", mark), "utf-8") for mark in (";", "\t", "|", "   ", ", ", " \t")),
        *((CLEAN.replace("\n", end), "utf-8") for end in ("\r\n", "\r", ",\n", "\n\n,,\n")),
        *((CLEAN.replace(",", mark).replace(".", ","), "utf-8") for mark in (";", "\t", " ")),
        (CLEAN.upper(), "utf-8"),
        ("Run 7, second try\n\nfps,24,\n" + CLEAN, "utf-8"),
        (f"{HEADER}\n,µm,µm\n{BODY}", "cp1252"),
        (f"Frame,x (µm),y [px]\n{BODY}# the end\n", "utf-8"),
        (f"# made by a script\n# {CLEAN}", "utf-8"),
        ('"frame","x","y"\n"0","1,5","-2,25"\n"1","3e-2","4"\n"2","5,125","6"', "utf-8"),
        ('frame x y\n"a" 0 1.5 -2.25\n"b" 1 3e-2 4\n"c" 2 5.125 6', "utf-8"),
    ],
)
def test_every_spelling_gives_the_same_numbers(save, text, encoding):
    assert io.read_table(save(text, encoding), ["frame", "x", "y"]).to_numpy().tolist() == VALUES


def test_utf16_is_named_as_the_cause(save):
    with pytest.raises(InputError, match="UTF-16"):
        io.read_table(save(CLEAN, "utf-16"))


@pytest.mark.parametrize("title", ["", "Target of camera one\n", "2024\n"])
def test_no_row_is_taken_for_a_header(save, title):
    table = io.read_table(save(title + BODY.replace(",", "\t")))
    assert table.to_numpy().tolist() == VALUES and not table.attrs["has_header"]


def test_numbered_columns_are_a_header(save):
    assert io.read_table(save("0,1,2\n0.5,1.5,2.5\n")).to_numpy().tolist() == [[0.5, 1.5, 2.5]]
    assert list(io.read_table(save("time,1,2\n" + BODY))) == ["time", "1", "2"]
    assert len(io.read_table(save("0,1,2\n3,4,5\n"))) == 2


def test_case_tells_columns_apart_only_where_it_must(save):
    table = io.read_table(save("x,X,name\n1,2,a b\n"), ["X", "x"])
    assert table.to_numpy().tolist() == [[2, 1]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        (HEADER, "no rows of numbers"),
        ("PK\x03\x04\0\0\0", "not a text table"),
        (BODY, "no header"),
        (CLEAN.replace("y", "z"), "no column named y; it has frame, x, z"),
        (CLEAN.replace("frame", "x"), "several columns named x"),
        (CLEAN.replace("1.5", "1.5.1"), "line 2: column x has '1.5.1'"),
        (CLEAN.replace("3e-2", ""), "line 3: column x has no value"),
        (CLEAN.replace("3e-2", "inf"), "line 3: column x has 'inf'"),
        (CLEAN + "3,4", "line 5: 2 cells"),
        (CLEAN + "3,4,5,6\n4,5,6\n", "line 5: 4 cells"),
        ("x\ty\n1,234\t2\n", "decimals or thousands"),
        ("x;y\n997;2\n1.004;3\n", "line 3: column x has '1.004' among whole hundreds"),
        ("x;y\n997;2\n1,004;3\n", "may separate thousands"),
        ("x\ty\n1\t1 004\n2\t1 011\n", "line 2: '1 004' has a separator of thousands"),
        ("x,y\n1,1,004\n2,1,011\n", "2 names for rows of 3 cells"),
        ("x;y\n1,5;2.5\n", "one decimal mark"),
        ("x;y\n" + "1,5;2\n" * 300 + "1.234;2\n", "line 302: column x has '1.234'"),
    ],
)
def test_what_cannot_be_read_is_named(save, text, message):
    with pytest.raises(InputError, match=message):
        io.read_table(save(text), ["x", "y"])


def test_pieces_join_up_with_gaps_and_text(save, monkeypatch):
    monkeypatch.setattr(_table, "CELLS_PER_PIECE", 100)
    path = save("n,late,name\n" + "".join(f"{n},,a\n" for n in range(300)) + '300,7,"b,c"\n')
    table = io.read_table(path, missing=True)
    assert table["n"].tolist() == list(range(301))
    assert table["late"].isna().sum() == 300 and table.iloc[-1].tolist() == [300, 7, "b,c"]


def test_tracks_come_back_from_each_format(tmp_path):
    tracks = pandas.DataFrame(
        {"frame": [1, 0, 0, 1], "particle": [0, 0, -1, 3], "x": [0.1, 2, 3, 4], "y": 1 / 3}
    )
    for trackmate in (False, True):
        io.write_tracks(tmp_path / "a.csv", tracks, trackmate=trackmate, force=True)
        pandas.testing.assert_frame_equal(io.read_tracks(tmp_path / "a.csv").iloc[:, :4], tracks)
    spots = pandas.read_csv(tmp_path / "a.csv", skiprows=[1, 2, 3])
    assert spots["POSITION_X"].tolist() == [0.1, 2, 3, 4] and spots["TRACK_ID"].isna().sum() == 1

    io.write_tracks(tmp_path / "a.vtu", tracks)
    head = (tmp_path / "a.vtu").read_bytes().partition(b"<AppendedData")[0] + b"</VTKFile>"
    piece = xml.etree.ElementTree.fromstring(head).find(".//Piece")
    assert (piece.get("NumberOfPoints"), piece.get("NumberOfCells")) == ("3", "2")


def test_trackmate_export_loads(real_data):
    tracks = io.read_tracks(real_data / "trackmate" / "spots.csv")
    assert (len(tracks), tracks["particle"].nunique(), tracks["frame"].max()) == (4523, 461, 10)
    assert tracks.duplicated(["particle", "frame"]).sum() == 61


def test_frames_go_by_number_and_are_read_on_demand(tmp_path):
    for number in range(12):
        imageio.v3.imwrite(tmp_path / f"f{number}.png", np.full((4, 5), number, np.uint8))
    (tmp_path / "f11.png").write_bytes(b"damaged")
    for source in (tmp_path, sorted(tmp_path.iterdir())):
        with io.open_frames(source, frames=slice(1, None)) as frames:
            assert [image[0, 0] for image in frames.part(slice(10))] == list(range(1, 11))
            with pytest.raises(InputError, match=r"f11\.png cannot be read"):
                list(frames)


@pytest.mark.parametrize("second_job, done", [("a", 2), ("b", 0)])
def test_a_killed_job_goes_on_from_its_last_save(tmp_path, second_job, done):
    with pytest.raises(SystemError), io.resuming(tmp_path / "out", "a") as journal:
        journal.append(b"1", {"n": 1})
        journal.append(b"2", {"n": 2})
        journal.save()
        journal.append(b"3", {"n": 3})
        raise SystemError
    with io.resuming(tmp_path / "out", second_job) as journal:
        assert (journal.done, journal.state.get("n", 0)) == (done, done)
        assert journal.path.read_bytes() == b"12"[:done]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "header",
    ["index,t,x", "Unnamed: 0,time,x", "frame,Time (s),x", ",time_s,x", "Frame,seconds,x", ""],
)
def test_a_row_counter_is_neither_the_time_nor_a_variable(save, header):
    rows = "".join(f"{n},{n / 4},{n * n % 7}.5\n" for n in range(9))
    series = io.read_series(save(f"{header}\n{rows}"))
    assert series.dt == 0.25 and series.values.tolist() == [[n * n % 7 + 0.5] for n in range(9)]


@pytest.mark.parametrize("header", ["t,N,x", "day,I,R", "date,t_min,t_max", "n,N,x"])
def test_a_variable_is_kept_though_named_like_a_counter_or_a_time(save, header):
    clock = "2020-01-0" * header.startswith("date")
    rows = "".join(f"{clock}{n},{n * n},{n % 3}\n" for n in range(1, 9))
    series = io.read_series(save(f"{header}\n{rows}"))
    assert series.dt == 1 and list(series.names) == header.split(",")[1:]


def test_series_and_samples_agree_on_the_time(save):
    path = save("frame,T,x,time_s\n" + "".join(f"{n},{n % 3},{n % 4},{n / 4}\n" for n in range(9)))
    assert io.read_series(path).header[0] == io.read_samples(path).time_name == "time_s"


def test_a_date_in_several_columns_is_not_taken_for_values(save):
    with pytest.raises(InputError, match="dates in the columns year, month"):
        io.read_series(save("Year,Month,rain\n2020,11,4\n2020,12,7\n2021,1,5\n"))


@pytest.mark.parametrize(
    "text, line",
    [
        *((f"x\n{value}\n2.5\n3.5\n", 2) for value in ("1.5.1", "12a", "#DIV/0!", "ERR", "?")),
        *((f"{value}\n2.5\n3.5\n", 1) for value in ("1.5.1", "1.5x", "#VALUE!")),
        ("x\nmV\nERR\n2.5\n3.5\n", 3),
        ("day,x\n2020-01-01,ERR\n2020-01-02,2.5\n2020-01-03,3.5\n", 2),
    ],
)
def test_a_damaged_first_value_is_not_skipped(save, text, line):
    with pytest.raises(InputError, match=f"line {line}: "):
        io.read_table(save(text))


@pytest.mark.parametrize("unit", ["", "mV", "µm/s", "1/s", "kg m^-3", "°C", "%", "(sunspots)"])
def test_a_single_column_may_have_a_unit(save, unit):
    table = io.read_table(save(f"# Site 4\nPM2.5\n{unit}\n−1.5\n2.5\n3.5\n"))
    assert table.to_dict("list") == {"PM2.5": [-1.5, 2.5, 3.5]}


def test_a_lone_missing_value_keeps_its_row(save):
    values = io.read_series(save('x\n1.5\n""\n\n2.5\n')).values
    np.testing.assert_array_equal(values[:, 0], [1.5, np.nan, 2.5])
