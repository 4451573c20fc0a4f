"""Draw a batch as a contact sheet: each sample's images and masks side by side, above its key and label."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from reprodata.errors import UsageError, optional

Array = NDArray[Any]
MOST_SAMPLES = 256
_TILE, _GAP, _LINE, _WIDTH = 128, 6, 13, 1400
_CHANNELS = (1, 3, 4)
_NOT_FINITE = (255, 0, 255)
_ITEM = re.compile(r"(.*)\[(\d+)\]")


def by_sample(fields: Mapping[str, Array], count: int | None) -> dict[str, Sequence[Array]]:
    """Return the fields that have one item for each of `count` samples. With None, the largest field tells."""
    count = count or len(np.atleast_1d(max(fields.values(), key=np.size)))
    columns: dict[str, Sequence[Array]] = {}
    # Samples of unequal sizes come as a list, whose items are fields of their own.
    lists: dict[str, list[Array]] = {}
    for name, array in fields.items():
        if array.shape[:1] == (count,):
            columns[name] = list(array)
        elif count == 1:
            columns[name] = [array]
        if item := _ITEM.fullmatch(name):
            lists.setdefault(item[1], []).append(array)
    for name, items in lists.items():
        members = [f"{name}[{number}]" for number in range(count)]
        if len(items) == count and not all(each in columns for each in members):
            columns = {key: column for key, column in columns.items() if key not in members} | {name: items}
    return columns


def faults(array: Array) -> str:
    """Return such as "3 NaN, 1 infinite", or nothing if all values are finite."""
    if np.asarray(array).dtype.kind not in "fc":
        return ""
    counts = {"NaN": np.isnan(array).sum(), "infinite": np.isinf(array).sum()}
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def _as_image(array: Array) -> Array | None:
    """The array as rows, columns and channels, or None if it is no image."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3):
        return None
    if array.ndim == 2:
        array = array[..., None]
    elif array.shape[0] in _CHANNELS and (array.shape[2] not in _CHANNELS or array.shape[0] < array.shape[2]):
        array = np.moveaxis(array, 0, -1)
    return array[..., :3] if array.shape[2] in _CHANNELS and min(array.shape[:2]) > 1 else None


def _colours(images: list[Array], *, may_be_mask: bool) -> list[Array]:
    """8-bit RGB for each image of one field, all on one scale."""
    if may_be_mask and images[0].dtype.kind in "biu" and images[0].shape[2] == 1:
        # Neighbouring classes get far-apart colours, and class 0 is black.
        return [(each.astype(np.int64) * np.array([97, 211, 149]) % 256).astype(np.uint8) for each in images]
    values = np.concatenate([each[np.isfinite(each)].astype(np.float64) for each in images])
    low, high = (values.min(), values.max()) if values.size else (0, 1)
    if low >= 0 and (images[0].dtype == np.uint8 or 16 < high <= 255):
        low, high = 0, 255
    elif low >= 0 and high <= 1:
        low, high = 0, 1
    elif values.size:
        # One wild value must not turn all else grey.
        low, high = np.percentile(values, [0.5, 99.5])
    scaled = (
        np.nan_to_num((each.astype(np.float64) - low) / ((high - low) or 1)).clip(0, 1) * 255
        for each in images
    )
    return [
        np.where(np.isfinite(image).all(axis=2, keepdims=True), pixels.round(), _NOT_FINITE).astype(np.uint8)
        for image, pixels in zip(images, scaled, strict=True)
    ]


def labels_of(sample: Mapping[str, Array]) -> str:
    """Return a caption of the fields that hold one value. One that has only a place is called a label."""
    return ", ".join(
        f"{'label' if name.startswith('[') else name} "
        + (f"{each.item():.4g}" if each.dtype.kind == "f" else str(each.item()))
        for name, each in sample.items()
        if each.size == 1
    )


def draw(columns: Mapping[str, Sequence[Array]], titles: Sequence[str], file: BinaryIO) -> None:
    """Write a PNG of the first samples. `titles` name them."""
    pil, pen = (optional(f"PIL.{name}", "pictures", "A contact sheet") for name in ("Image", "ImageDraw"))
    count = min(len(titles), MOST_SAMPLES)
    shaped = ([_as_image(each) for each in column[:count]] for column in columns.values())
    fields: list[Any] = [images for images in shaped if all(each is not None for each in images)]
    if not fields:
        raise UsageError("This batch has no field that is an image for each sample. Write it to a .npz file.")
    # Beside a real image, a narrow array holds boxes or points.
    fields = [images for images in fields if min(images[0].shape[:2]) > 6] or fields
    tiles = [
        _colours(images, may_be_mask=len(fields) > 1 and number > 0) for number, images in enumerate(fields)
    ]
    width, height = len(tiles) * (_TILE + 2) + _GAP, _TILE + 3 * _LINE + _GAP
    across = max(1, min(_WIDTH // width, math.ceil(math.sqrt(count * height / width * 1.6)), count))
    sheet = pil.new("RGB", (across * width + _GAP, -(-count // across) * height + _GAP), "white")
    for number in range(count):
        cell = pil.new("RGB", (width - _GAP, height - _GAP), "white")
        for place, images in enumerate(tiles):
            image = pil.fromarray(images[number])
            scale = _TILE / max(image.size)
            size = [max(round(side * scale), 1) for side in image.size]
            cell.paste(image.resize(size, pil.NEAREST), (place * (_TILE + 2), 0))
        own = {name: np.asarray(column[number]) for name, column in columns.items()}
        lines = (titles[number], labels_of(own), "; ".join(filter(None, map(faults, own.values()))))
        for row, (text, colour) in enumerate(zip(lines, ("black", "black", "red"), strict=True)):
            shown = text[:80].encode("unicode_escape").decode()
            pen.Draw(cell).text((0, _TILE + row * _LINE), shown, fill=colour)
        sheet.paste(cell, (number % across * width + _GAP, number // across * height + _GAP))
    sheet.save(file, "PNG")
