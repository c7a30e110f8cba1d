import gc
import json
import os
import shutil
from pathlib import Path

import hypothesis
import jax
import pytest

from dynax.cli import main

hypothesis.settings.register_profile("dynax", derandomize=True, deadline=None, max_examples=10)
hypothesis.settings.load_profile("dynax")

# Most tests run each compiled program once, so compiling it quickly halves their time.
QUICK_COMPILER = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer",
    "--xla_cpu_parallel_codegen_split_count=1",
]
# A GPU, or any XLA_FLAGS, even empty, keeps the compiler that users have.
if not shutil.which("nvidia-smi"):
    os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILER))
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000)  # tracing makes millions of objects, and few of them are garbage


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
