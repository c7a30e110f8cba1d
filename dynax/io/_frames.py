"""A camera's frames, read one at a time."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from dynax._errors import InputError
from dynax.io._axes import check_frames
from dynax.io._formats import files_in
from dynax.io._images import IMAGE_SUFFIXES, in_sequence, read_frame, read_frame_like, series_of
from dynax.io._recording import open_recording


@dataclasses.dataclass(frozen=True)
class Frames:
    """A sequence of grey images, which stay in their files until they are asked for."""

    files: tuple[Path, ...]
    numbers: range
    """Which of the recording's frames these are, counted from 0."""
    shape: tuple[int, ...]
    """Of one frame."""
    read: Callable[[int], Shaped[np.ndarray, "y x"]]
    """Takes one of `numbers`."""
    used: set[int] = dataclasses.field(default_factory=set)
    """The numbers of the frames that have been handed out, here or by a `part`."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Shaped[np.ndarray, "y x"]:
        self.used.add(self.numbers[index])
        return self.read(self.numbers[index])

    def file_of(self, number: int) -> Path:
        return self.files[number if len(self.files) > 1 else 0]

    def part(self, frames: slice) -> "Frames":
        return dataclasses.replace(self, numbers=self.numbers[frames])

    def __iter__(self) -> Iterator[Shaped[np.ndarray, "y x"]]:
        """Each frame is decoded while the caller works on the one before."""
        with ThreadPoolExecutor(1) as pool:
            coming = [pool.submit(self.read, number) for number in self.numbers[:1]]
            for index in range(len(self)):
                coming += [pool.submit(self.read, n) for n in self.numbers[index + 1 : index + 2]]
                self.used.add(self.numbers[index])
                yield coming.pop(0).result()

    def sample(self, count: int) -> list[Shaped[np.ndarray, "y x"]]:
        """Up to `count` frames, from the first to the last."""
        places = np.unique(np.linspace(0, len(self) - 1, count).round())
        return [self[int(place)] for place in places]


@contextlib.contextmanager
def open_frames(
    source: str | Path | Sequence[str | Path],
    *,
    variable: str | None = None,
    axes: str | None = None,
    frames: slice | None = None,
) -> Iterator[Frames]:
    """Open a folder of images, a list of image files, or any file that `open_recording` takes.

    Files whose names differ only in a number go by that number, since shells sort 10 before 2.
    """
    paths = [Path(source)] if isinstance(source, str | Path) else [Path(path) for path in source]
    if absent := [path for path in paths if not path.exists()]:
        raise InputError(f"{absent[0]} does not exist; check the path")
    files = files_in(paths[0]) if len(paths) == 1 and paths[0].is_dir() else paths
    if len(files) == 1:
        with open_recording(
            files[0], variable=variable, axes=axes, frames=frames, dimensions=2
        ) as movie:
            if len(movie.shape) != 4 or movie.shape[1] != 1:
                raise InputError(
                    f"{files[0]} has the axes {movie.layout}, but frames have just y and x; "
                    "save one channel and plane, or name the axes with --axes"
                )

            def read(number: int) -> np.ndarray:
                index = movie.frames.index(number)
                return movie[index : index + 1][0, 0]

            yield Frames((files[0],), movie.frames, movie.shape[2:], read)
        return
    if others := [p for p in files if p.is_dir() or p.suffix.lower() not in IMAGE_SUFFIXES]:
        raise InputError(
            f"{others[0]} is not an image; give one folder, one stack, or the images of one "
            "camera (several cameras need --cameras)"
        )
    if len(set(map(series_of, files))) == 1:
        files = in_sequence(files)
    numbers = range(len(files))[check_frames(paths[0], frames, len(files))]
    first_path = files[numbers[0]]
    first = read_frame(first_path)
    yield Frames(
        tuple(files), numbers, first.shape, lambda n: read_frame_like(files[n], first, first_path)
    )
