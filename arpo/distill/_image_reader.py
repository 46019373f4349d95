"""Finds images in class folders, or in a table of paths."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from arpo.data import ReadOptions, Table, read_table
from arpo.distill._image_file import SUFFIXES
from arpo.distill._images import ImageSet, Kind
from arpo.errors import DataError, DataWarning, notify, unknown

Listing = dict[Path, tuple[str, ...]]  # each image's file, and its texts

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
        source: The folder, or a table with a header. A table's paths are relative to its folder.
        size: The side in pixels of the square that each image is resized to.
        crop: Whether the central square is kept. Otherwise the whole image is stretched.
        image: The table's column of paths, if it has an unusual name.
        label: The table's column of classes or labels, if it has an unusual name. Several labels
            are written as a JSON list, or are separated by | or ;.
        caption: The table's column of captions, if it has an unusual name. An image may have
            several rows.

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
    """Lists the images under each subfolder, with the subfolder's name as their class."""
    listing: Listing = {}
    skipped = []
    for file in sorted(_visible_files(root)):
        parts = file.relative_to(root).parts
        if len(parts) > 1 and file.suffix.lower() in SUFFIXES:
            listing[file] = (parts[0].replace("_", " "),)
        else:
            skipped.append(file)
    if not listing:
        raise DataError(
            f"{root} has no class folders with images in them, as in {root / 'cat' / '1.jpg'}."
        )
    if skipped:
        notify(
            f"Skipped {len(skipped)} file(s) that are no image of a class, such as {skipped[0]}.",
            DataWarning,
        )
    return listing


def _visible_files(folder: Path, ancestors: Sequence[Path] = ()) -> Iterable[Path]:
    """Yields the files under a folder, except hidden ones.

    Links are followed, since data sets are often made of them, but a link to an ancestor is not.
    """
    resolved = folder.resolve()
    if resolved in ancestors:
        return
    try:
        items = [item for item in folder.iterdir() if not item.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise DataError(f"Cannot read {folder}: {error.strerror}.") from error
    for item in items:
        if item.is_dir():
            yield from _visible_files(item, [*ancestors, resolved])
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
    path_column = _find_column(table, image, _PATH_COLUMNS, "image paths", path)
    text_column = _find_column(
        table, label or caption, list(_TEXT_COLUMNS), "labels or captions", path
    )
    heading = table.columns[text_column]
    kind = _kind_of_column(heading, label, caption)

    listing: Listing = {}
    for number, row in enumerate(table.rows, 1):
        cell = row[path_column]
        file = path.parent / cell.strip()
        if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise DataError(f"Row {number} of {path} names {cell!r}, but {file} is no file.")
        all_texts = [*listing.get(file, ()), *_split_cell(row[text_column], kind)]
        listing[file] = tuple(dict.fromkeys(all_texts))
    if not any(listing.values()):
        raise DataError(f"No row of {path} has anything in column {heading!r}.")

    if kind == "classes" and any(len(texts) > 1 for texts in listing.values()):
        kind = "labels"
    if kind == "labels":
        return listing, kind  # where there may be several labels, having none is an answer too
    kept = {file: texts for file, texts in listing.items() if texts}
    if len(kept) < len(listing):
        notify(f"{path}: left out {len(listing) - len(kept)} image(s) with no {kind}.", DataWarning)
    return kept, kind


def _find_column(
    table: Table, given_name: str | None, default_names: Sequence[str], what: str, path: Path
) -> int:
    """Returns the index of the column with the given name, or else with a default name."""
    columns = [column.strip().lower() for column in table.columns]
    if given_name:
        if given_name.strip().lower() not in columns:
            raise DataError(f"{path}: {unknown('column', given_name, table.columns)}")
        return columns.index(given_name.strip().lower())
    for name in default_names:
        if name in columns:
            return columns.index(name)
    raise DataError(
        f"{path} has the columns {table.columns}. Say which holds the {what} (data.image, "
        f"data.label or data.caption), or call it one of: {', '.join(default_names)}."
    )


def _kind_of_column(heading: str, label: str | None, caption: str | None) -> Kind:
    """Infers the kind from the column's heading, unless `label` or `caption` says otherwise."""
    if caption:
        return "captions"
    kind = _TEXT_COLUMNS.get(heading.strip().lower(), "classes")
    if label and kind == "captions":
        return "classes"
    return kind


def _split_cell(cell: str, kind: Kind) -> list[str]:
    """Returns the texts in a cell: a JSON list, one caption, or labels separated by | or ;."""
    parts = [cell] if kind == "captions" else re.split("[|;]", cell)
    if cell.lstrip().startswith("["):
        with contextlib.suppress(ValueError):
            parts = json.loads(cell)
    texts = [str(part).strip() for part in parts]
    return [text for text in texts if text]
