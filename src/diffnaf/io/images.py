"""Images in one file or many, read one at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from diffnaf.core.errors import InputError
from diffnaf.io.files import reading
from diffnaf.io.image_formats import Opened, Raw, open_images

PREPARED = "diffnaf line integrals 1"  # the description in a TIFF that `save_scan` wrote


class ImageFiles:
    """[image, row, column], in the files' own number type. Indexing with numbers yields those images in turn.

    `dataset` is their place within HDF5 files. `places` says which of the scan's views each image is: it skips those
    whose files are missing. `black` is the largest value, if the first file shows that as black.
    """

    def __init__(self, paths: Sequence[Path], dataset: str | None = None, raw: Raw | None = None) -> None:
        self.paths, self._dataset, self._raw, self._as_stored = paths, dataset, raw, False
        first = self._header(paths[0])
        self.dtype, self.black, self._description = first.dtype, first.black, first.description
        # A camera starts a new stack when a file is full, so stacks may differ in length.
        counts = [self._header(path).shape[0] if first.shape[0] > 1 else 1 for path in paths]
        self._pages = [(path, page, count) for path, count in zip(paths, counts, strict=True) for page in range(count)]
        self.shape, self.places = (len(self._pages), *first.shape[1:]), np.arange(len(self._pages))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, numbers: Iterable[int]) -> Iterator[np.ndarray]:
        for (path, count), pages in groupby((self._pages[number] for number in numbers), lambda page: page[::2]):
            with reading(path), ExitStack() as closing:
                opened = open_images(path, closing, self._dataset, self._raw)
                if (opened.shape, opened.dtype) != ((count, *self.shape[1:]), self.dtype):
                    raise InputError(
                        f"{path} is {opened.dtype} of shape {opened.shape}, but {self.paths[0].name} is {self.dtype} "
                        f"of shape {(self._pages[0][2], *self.shape[1:])}. Keep only images of one kind together."
                    )
                for _, page, _ in pages:
                    image = opened.read(page)
                    yield image if opened.black is None or self._as_stored else opened.black - image

    def first(self) -> np.ndarray:
        (image,) = self[[0]]
        return image

    def only(self, numbers: NDArray[np.intp]) -> Self:
        pages = [self._pages[number] for number in numbers]
        return self._with(_pages=pages, shape=(len(pages), *self.shape[1:]), places=np.arange(len(pages)))

    def at(self, places: NDArray[np.intp]) -> Self:
        """With these places, and in their order."""
        return self.only(places.argsort())._with(places=np.sort(places))

    def as_stored(self) -> Self:
        """Not inverted where a file shows its largest value as black."""
        return self._with(_as_stored=True)

    def are_prepared(self) -> bool:
        return self._description == PREPARED

    def _header(self, path: Path) -> Opened:
        with reading(path), ExitStack() as closing:
            return open_images(path, closing, self._dataset, self._raw)

    def _with(self, **changes: Any) -> Self:
        changed = copy(self)
        vars(changed).update(changes)
        return changed
