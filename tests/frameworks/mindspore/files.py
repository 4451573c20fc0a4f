"""Write small datasets in the formats of MindSpore's built-in sources. Each function returns what to open."""

import struct
from pathlib import Path

import numpy as np
from PIL import Image


def pixels(seed, *shape):
    return np.random.RandomState(seed).randint(0, 256, shape, "uint8")


def image_folders(folder):
    names = ["dog/10.png", "dog/9.png", "dog/B.PNG", "dog/a b.png", "dog/é.png", "Cat/1.png", "Cat/2.x.png"]
    for seed, name in enumerate([*names, "dog-2/.png", "dog-2/plain"]):
        Path(folder, name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels(seed, 6, 8, 3)).save(Path(folder, name), "png")
    Path(folder, "empty").mkdir()
    Path(folder, "README").write_text("no class")
    return str(folder)


def cifar(folder, sizes, labels):
    for seed, (name, size) in enumerate(sizes.items()):
        records = np.resize(pixels(seed, 11, labels + 3072), (size, labels + 3072))
        records[:, :labels] %= 10
        records.tofile(Path(folder, name))
    return str(folder)


def mnist(folder):
    for prefix, size in (("train", 7), ("t10k", 4)):
        images, labels = pixels(size, size, 28, 28).tobytes(), (pixels(size, size) % 3).tobytes()
        Path(folder, f"{prefix}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, size, 28, 28) + images
        )
        Path(folder, f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, size) + labels)
    return str(folder)


def mindrecord(folder, shards=1):
    """Three sets of files, with the ids 0 to 3, 4 to 6 and 7 to 10."""
    from mindspore.mindrecord import FileWriter

    kinds = {"id": "int64", "label": "int32", "text": "string", "blob": "bytes"}
    schema = {name: {"type": kind} for name, kind in kinds.items()} | {
        "vector": {"type": "float32", "shape": [-1]}
    }
    paths = [str(Path(folder, f"{name}.mindrecord")) for name in "abc"]
    for path, ids in zip(paths, (range(4), range(4, 7), range(7, 11)), strict=True):
        writer = FileWriter(path, shards)
        writer.set_header_size(1 << 15), writer.set_page_size(1 << 15)
        writer.add_schema(schema)
        writer.write_raw_data(
            [
                {
                    "id": n,
                    "label": n % 3,
                    "text": f"row {n}",
                    "blob": b"x" * (n + 1),
                    "vector": np.float32([n] * 2),
                }
                for n in ids
            ]
        )
        writer.commit()
    return paths
