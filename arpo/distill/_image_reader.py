"""Finds images in class folders, or in a table of paths."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from arpo.data import ReadOptions, Table, read_table
from arpo.distill._image_file import SUFFIXES
from arpo.distill._images import ImageSet, Kind
from arpo.errors import DataError, DataWarning, notify, unknown

Listing = dict[Path, tuple[str, ...]]

_PATH_COLUMNS = ("image", "image_path", "path", "file", "file_name", "filename", "filepath")
_TEXT_COLUMNS: dict[str, Kind] = {
    "labels": "labels",
    "label": "classes",
    "class": "classes",
    "caption": "captions",
    "captions": "captions",
    "text": "captions",
}


def read_images(
    source: str | os.PathLike[str],
    *,
    size: int,
    crop: bool = True,
    image: str | None = None,
    label: str | None = None,
    caption: str | None = None,
) -> ImageSet:
    """Lists the images of a folder of class folders, or of a table. None is decoded yet.

    Args:
        source: The folder, or a table with a header. Its paths are relative to its own folder.
        size: The side of the square that each image is resized to.
        crop: Keeps the central square. Otherwise the whole image is stretched.
        image: The table's column of paths, if it has no usual name.
        label: The same for classes or labels. Several are a JSON list, or are parted by | or ;.
        caption: The same for captions. An image may have several rows.

    Example:
        >>> read_images("photos", size=32).kind
        'classes'
    """
    path = Path(source).expanduser()
    if not path.exists():
        raise DataError(f"{path} does not exist. Give a folder of class folders, or a table.")
    kind: Kind = "classes"
    if path.is_dir():
        listing = _class_folders(path)
    else:
        listing, kind = _listed_in_table(path, image, label, caption)
    return ImageSet(list(listing), list(listing.values()), kind, size, crop)


def _class_folders(root: Path) -> Listing:
    listing, strays = Listing(), []
    for file in sorted(_visible_files(root)):
        folder, *inside = file.relative_to(root).parts
        if inside and file.suffix.lower() in SUFFIXES:
            listing[file] = (folder.replace("_", " "),)
        else:
            strays.append(file)
    if not listing:
        raise DataError(
            f"{root} has no class folders with images in them, as in {root / 'cat' / '1.jpg'}."
        )
    if strays:
        notify(
            f"Skipped {len(strays)} file(s) that are no image of a class, such as {strays[0]}.",
            DataWarning,
        )
    return listing


def _visible_files(folder: Path, above: Sequence[Path] = ()) -> Iterable[Path]:
    """Follows links, as data sets are often made of them, but not round in a circle."""
    real = folder.resolve()
    if real in above:
        return
    try:
        items = [item for item in folder.iterdir() if not item.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise DataError(f"Cannot read {folder}: {error.strerror}.") from error
    for item in items:
        if item.is_dir():
            yield from _visible_files(item, [*above, real])
        elif item.is_file():
            yield item


def _listed_in_table(
    path: Path, image: str | None, label: str | None, caption: str | None
) -> tuple[Listing, Kind]:
    if label and caption:
        raise DataError("Name a column of labels or one of captions, but not both.")
    if path.suffix.lower() in SUFFIXES:
        raise DataError(f"{path} is one image. Give a folder of class folders, or a table.")
    table = read_table(path, ReadOptions(header=True))
    files = _column(table, image, _PATH_COLUMNS, "image paths", path)
    texts = _column(table, label or caption, list(_TEXT_COLUMNS), "labels or captions", path)
    kind = _TEXT_COLUMNS.get(table.columns[texts].strip().lower(), "classes")
    if caption or label:
        kind = "captions" if caption else "labels" if kind == "labels" else "classes"

    listing = Listing()
    for number, row in enumerate(table.rows, 1):
        file = path.parent / row[files].strip()
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise DataError(f"Row {number} of {path} names {row[files]!r}, but {file} is no file.")
        found = (*listing.get(file, ()), *_texts(row[texts], kind))
        listing[file] = tuple(dict.fromkeys(found))
    if kind == "classes" and any(len(own) > 1 for own in listing.values()):
        kind = "labels"
    if not any(listing.values()):
        raise DataError(f"No row of {path} has anything in column {table.columns[texts]!r}.")
    # Where there may be several labels, having none is an answer too.
    kept = {file: own for file, own in listing.items() if own or kind == "labels"}
    if len(kept) < len(listing):
        notify(f"{path}: left out {len(listing) - len(kept)} image(s) with no {kind}.", DataWarning)
    return kept, kind


def _column(table: Table, named: str | None, usual: Sequence[str], what: str, path: Path) -> int:
    columns = [column.strip().lower() for column in table.columns]
    for name in [named.strip().lower()] if named else usual:
        if name in columns:
            return columns.index(name)
    if named:
        raise DataError(f"{path}: {unknown('column', named, table.columns)}")
    raise DataError(
        f"{path} has the columns {table.columns}. Say which holds the {what} (data.image, "
        f"data.label or data.caption), or call it one of: {', '.join(usual)}."
    )


def _texts(cell: str, kind: Kind) -> list[str]:
    try:
        parts = json.loads(cell) if cell.lstrip().startswith("[") else None
    except ValueError:
        parts = None
    if parts is None:
        parts = [cell] if kind == "captions" else re.split("[|;]", cell)
    return [text for part in parts if (text := str(part).strip())]
