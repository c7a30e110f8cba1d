"""Calibrations made with OpenLPT and OpenPTV."""

import itertools
import re
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from dynax._errors import InputError
from dynax.cameras._models import Camera, Pinhole, Soloff, Window
from dynax.io import naming_damage


def read_openlpt(path: str | Path) -> Camera:
    """A PINHOLE, PINPLATE or POLYNOMIAL camera file."""
    path = Path(path)
    with naming_damage(path, "a camera of dynax, OpenLPT or OpenPTV", "use `dynax calibrate`"):
        lines = iter(re.sub("#.*", "", path.read_text("utf-8-sig")).split())

        def take(count: int) -> np.ndarray:
            values: list[str] = []
            while len(values) < count:
                values += next(lines, "the file ends early").strip(",").split(",")
            return np.array(values, float)

        kind = next(lines, "")
        if kind not in ("PINHOLE", "PINPLATE", "POLYNOMIAL"):
            raise ValueError("it names no camera model")
        list(itertools.islice(lines, 1 if kind == "POLYNOMIAL" else 2))  # the fit's errors
        rows, columns = map(int, take(2))
        if kind == "POLYNOMIAL":
            axis, *planes = next(lines).split(",")
            count = int(take(1)[0])
            terms = take(8 * count).reshape(2, count, 4)
            return _polynomial(terms, "XYZ".index(axis[-1]), np.array(planes, float), rows, columns)
        matrix, lens = take(9).reshape(3, 3)[:2], take(1)
        if lens[12:].any():
            raise InputError(f"{path} has a tilted sensor, which is not modelled; recalibrate")
        # The rotation matrix that follows the vector is rounded to six digits.
        rotation, _, translation = Rotation.from_rotvec(take(3)).as_matrix(), take(18), take(3)
        window = None
        if kind == "PINPLATE":
            _, point, normal, indices, thicknesses = take(3), take(3), take(3), take(1), take(1)
            normal = -normal / np.linalg.norm(normal)
            window = Window(normal, np.asarray(point @ normal), thicknesses, indices)
        lens = np.pad(lens[:12], (0, 12 - len(lens[:12])))
        return Pinhole(
            matrix, rotation, translation, lens, window=window, image_shape=(rows, columns)
        )


def _polynomial(terms: np.ndarray, axis: int, planes: np.ndarray, *image_shape: int) -> Soloff:
    """`terms` has a coefficient and three powers in each row, for x and then for y."""
    powers, rows = np.unique(terms[..., 1:].reshape(-1, 3).astype(int), axis=0, return_inverse=True)
    coefficients = np.zeros((len(powers), 2))
    for pixel, own in enumerate(rows.reshape(2, -1)):
        np.add.at(coefficients[:, pixel], own, terms[pixel, :, 0])
    # Move the polynomial's origin between the reference planes, where searches should start.
    centre = np.eye(3)[axis] * planes.mean()
    moved: dict[tuple[int, int, int], np.ndarray] = {}
    for (i, j, k), pair in zip(powers.tolist(), coefficients, strict=True):
        binomial = np.polynomial.polynomial.polypow([centre[axis], 1], (i, j, k)[axis])
        for power, factor in enumerate(binomial):
            key = (power if axis == 0 else i, power if axis == 1 else j, power if axis == 2 else k)
            moved[key] = moved.get(key, 0) + factor * pair
    shape = (image_shape[0], image_shape[1])
    return Soloff(np.array([*moved.values()]), centre, powers=tuple(moved), image_shape=shape)


def read_openptv(path: str | Path, parameters: str | Path | None = None) -> Pinhole:
    """An `.ori` file, with the `.addpar` beside it if there is one.

    The sensor and the window are in `parameters`: by default the experiment's `ptv.par`.
    """
    path = Path(path)
    folder = path.resolve().parent
    places = [folder / "ptv.par", *(f / "parameters/ptv.par" for f in (folder, folder.parent))]
    places = places if parameters is None else [Path(parameters)]
    if (control := next(filter(Path.is_file, places), None)) is None:
        raise InputError(
            f"{path} needs OpenPTV's ptv.par for its pixel size and window; put it at {places[-1]}"
        )
    with naming_damage(control, "OpenPTV's ptv.par", "save the experiment's parameters again"):
        values = np.array(control.read_text().split()[-9:], float)
        columns, rows, width, height, interlaced, air, glass, fluid, thickness = values
    if interlaced:
        raise InputError(f"{control} is for interlaced fields, which are not read; recalibrate")
    k1, k2, k3, p1, p2, stretch, shear = 0, 0, 0, 0, 0, 1, 0
    if (added := path.with_suffix(".addpar")).is_file():
        with naming_damage(added, "OpenPTV's .addpar", "calibrate again"):
            k1, k2, k3, p1, p2, stretch, shear = map(float, added.read_text().split())
    with naming_damage(path, "OpenPTV's .ori", "calibrate again"):
        values = np.array(path.read_text().split(), float).reshape(21)
    position, angles, _, principal, (focal,), to_glass = np.split(values, [3, 6, 15, 17, 18])
    # OpenPTV looks along −z with y up. Its pixels' middles are at halves.
    rotation = np.diag([1, -1, -1]) @ Rotation.from_euler("XYZ", angles).as_matrix().T
    linear = focal * stretch * np.array([[1, np.sin(shear)], [0, np.cos(shear)]])
    matrix = np.column_stack([linear / [[width], [height]], [(columns - 1) / 2, (rows - 1) / 2]])
    lens = [k1 * focal**2, k2 * focal**4, -p2 * focal, p1 * focal, k3 * focal**6]
    window = None
    if not air == glass == fluid:
        if (offset := np.linalg.norm(to_glass)) == 0:
            raise InputError(f"{path} puts the window at the origin; give its glass vector")
        indices = np.array([fluid, glass, air])
        window = Window(to_glass / offset, np.asarray(offset), np.array([thickness]), indices)
    return Pinhole(
        matrix,
        rotation,
        -rotation @ position,
        np.pad(lens, (0, 7)),
        principal * [1, -1] / focal,
        window,
        (int(rows), int(columns)),
    )
