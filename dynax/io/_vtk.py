"""Fields for ParaView and other VTK readers."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import ArrayLike, Float

from dynax._errors import InputError
from dynax.io._atomic import new_files


def write_vtk(
    path: str | Path,
    fields: Mapping[str, Float[ArrayLike, "*space"]],
    *,
    dx: float = 1.0,
    force: bool = False,
) -> None:
    """One frame as VTK image data. ParaView plays numbered files as a movie."""
    from pyevtk.hl import imageToVTK

    shapes = {np.shape(values) for values in fields.values()}
    if Path(path).suffix != ".vti" or len(shapes) != 1 or not 1 <= len(next(iter(shapes))) <= 3:
        raise InputError(f"{path} needs the suffix .vti, and fields of one shape with 1 to 3 axes")
    points = {
        name: np.asfortranarray(np.array(values, ndmin=3).T) for name, values in fields.items()
    }
    with new_files(path, force=force) as (draft,):
        imageToVTK(str(draft.with_suffix("")), spacing=(dx,) * 3, pointData=points)
