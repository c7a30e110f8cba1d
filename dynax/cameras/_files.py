"""The camera file: JSON, with a format number."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dynax._errors import InputError
from dynax._version import __version__
from dynax.cameras._imports import read_openlpt, read_openptv
from dynax.cameras._models import Camera, Corrected, Pinhole, Soloff, Window
from dynax.io import naming_damage, new_files

FORMAT_VERSION = 1
MODELS = {"soloff": Soloff, "pinhole": Pinhole, "corrected": Corrected, "window": Window}


def save_camera(path: str | Path, camera: Camera, *, force: bool = False) -> None:
    whole = {"format": FORMAT_VERSION, "dynax_version": __version__, **describe_camera(camera)}
    with new_files(path, force=force) as (draft,):
        draft.write_text(json.dumps(whole, indent=1) + "\n", "utf-8")


def load_camera(path: str | Path) -> Camera:
    """Read dynax's camera file, one of OpenLPT, or an `.ori` file of OpenPTV."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file; check the camera's path")
    if path.suffix.lower() == ".ori":
        return read_openptv(path)
    with naming_damage(path, "a camera of dynax, OpenLPT or OpenPTV", "use `dynax calibrate`"):
        text = path.read_text("utf-8-sig")
        camera = _from_json(path, text) if text.lstrip().startswith("{") else read_openlpt(path)
        jax.eval_shape(camera.project, np.zeros(3, np.float32))
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(camera)):
            raise ValueError("some numbers are not finite")
    return camera


def describe_camera(part: Any) -> Any:
    """A camera as JSON values, from which `build_camera` makes it again."""
    for name, model in MODELS.items():
        if isinstance(part, model):
            names = [field.name for field in dataclasses.fields(part)]
            return {"model": name} | {key: describe_camera(getattr(part, key)) for key in names}
    return np.asarray(part).tolist()


def build_camera(description: dict[str, Any]) -> Any:
    def build(name: str, value: Any) -> Any:
        if value is None or isinstance(value, dict):
            return value and build_camera(value)
        if name == "powers":
            return tuple(map(tuple, value))
        return tuple(value) if name == "image_shape" else np.asarray(value, float)

    model = MODELS[description["model"]]
    return model(**{f.name: build(f.name, description[f.name]) for f in dataclasses.fields(model)})


def _from_json(path: Path, text: str) -> Camera:
    description = json.loads(text)
    if description["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {description['format']}, from a newer dynax, and this one reads "
            f"up to {FORMAT_VERSION}; upgrade dynax"
        )
    return build_camera(description)
