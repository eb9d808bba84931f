"""Follow the links of an HDF5 file, but never out of the scan's folder.

The library follows them wherever they lead, and reads a virtual dataset's missing sources as zeros.
"""

from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

from diffnaf.core.errors import InputError

_MOST_LINKS = 16  # in a row, as in the library


class Hdf5Files:
    """A file, and those that it links to within its own folder or `folder`. They stay open until `closing` ends."""

    def __init__(self, path: Path, closing: ExitStack, folder: Path | None = None) -> None:
        self._homes = [home.resolve() for home in (path.parent, folder or path.parent)]
        self._closing, self._open, self._checked = closing, dict[Path, Any](), set[tuple[str, str]]()
        self.root = self._file(path)

    def get(self, group: Any, name: str, depth: int = 0) -> Any:
        """The group or dataset of this path from a group, or None."""
        import h5py

        if depth > _MOST_LINKS:
            raise InputError(f"The links to {name!r:.80} run in a circle. Restore the file.")
        item = group.file if name.startswith("/") else group
        for part in PurePosixPath(name.lstrip("/")).parts:
            link = item.get(part, getlink=True) if isinstance(item, h5py.Group) else None
            if isinstance(link, h5py.ExternalLink):
                item = self.get(self._linked(item, link.filename), link.path, depth + 1)
            elif isinstance(link, h5py.SoftLink):
                item = self.get(item, link.path, depth + 1)
            else:
                item = None if link is None else item[part]
        if isinstance(item, h5py.Dataset):
            self.check_storage(item, depth)
        return item

    def check_storage(self, dataset: Any, depth: int = 0) -> None:
        if dataset.external:
            raise InputError(f"{dataset.name!r:.80} keeps its values in a bare file. Name that file as raw images.")
        if not dataset.is_virtual or (dataset.file.filename, dataset.name) in self._checked:
            return
        for file, name in {(source.file_name, source.dset_name) for source in dataset.virtual_sources()}:
            if self.get(dataset.file if file == "." else self._linked(dataset, file), name, depth + 1) is None:
                raise InputError(f"It takes images from {name!r:.80} in {file!r:.200}, which lacks them. Restore it.")
        self._checked.add((dataset.file.filename, dataset.name))

    def _linked(self, item: Any, name: str) -> Any:
        """Where the library looks: from the linking file's folder, and for an absolute path that is gone, in it."""
        folder = Path(item.file.filename).parent
        path = folder / name
        if Path(name).is_absolute() and not path.exists():
            path = folder / path.name
        if not any(map(path.resolve().is_relative_to, self._homes)):
            raise InputError(
                f"It links to {name!r:.200}, outside the scan's folder. To allow that, name this file as the images of "
                "a scan.toml in a folder that holds both."
            )
        if not path.is_file():
            raise InputError(f"It links to {name!r:.200}, which is missing. Restore that file.")
        return self._file(path)

    def _file(self, path: Path) -> Any:
        import h5py

        if (key := path.resolve()) not in self._open:
            self._open[key] = self._closing.enter_context(h5py.File(path, "r"))
        return self._open[key]


def check_links(path: Path, dataset: str | None, folder: Path) -> None:
    """Of the dataset, or else of any that may be the images."""
    with ExitStack() as closing:
        files = Hdf5Files(path, closing, folder)
        if dataset is not None:
            files.get(files.root, dataset)
        else:
            files.root.visititems(lambda _, item: files.check_storage(item) if hasattr(item, "ndim") else None)
