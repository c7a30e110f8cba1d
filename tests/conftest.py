import gc
import json
import os
from pathlib import Path

import hypothesis
import jax
import pytest

from dynax.cli import main

hypothesis.settings.register_profile("dynax", derandomize=True, deadline=None, max_examples=10)
hypothesis.settings.load_profile("dynax")

jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000)  # tracing makes millions of objects, and few of them are garbage


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile all tests as users do")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most tests run a small program once, and optimising it would take longer than it saves."""
    is_marked = item.get_closest_marker("optimised") or item.get_closest_marker("long")
    is_optimised = is_marked or item.config.option.optimised or jax.default_backend() != "cpu"
    jax.config.update("jax_disable_most_optimizations", not is_optimised)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def real_data():
    if "DYNAX_DATA" not in os.environ:
        pytest.skip("DYNAX_DATA does not name the folder of real recordings")
    return Path(os.environ["DYNAX_DATA"])


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, *paths):
        code = main([*command.split(), *map(str, paths), "--json"])
        out, err = capsys.readouterr()
        assert code == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def refuse(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def refuse(command, message):
        before = sorted(tmp_path.rglob("*"))
        assert main(command.split()) == 2
        out, err = capsys.readouterr()
        # A progress bar erases itself with a carriage return.
        assert out == "" and err.count("\n") == 1 and message in err.rpartition("\r")[2]
        assert sorted(tmp_path.rglob("*")) == before

    return refuse


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel holds memory maps, and Linux ends a process that has 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()
