"""Parts for the tests: files on disk, numbers with a log of who opened them, and a web server."""

import contextlib
import functools
import http.server
import io
import json
import os
import re
import tarfile
import threading

import numpy as np

import reprodata as rd
from tests.support import installed


def write_jsonl(folder, counts):
    """Parts whose samples are numbered from 0, across the parts."""
    folder.mkdir(exist_ok=True)
    paths, starts = [folder / f"{number:03}.jsonl" for number in range(len(counts))], np.cumsum([0, *counts])
    for path, start, end in zip(paths, starts, starts[1:], strict=False):
        path.write_text("".join(f"{json.dumps(number)}\n" for number in range(start, end)))
    return paths


def write_parquet(path, rows, **options):
    installed("pyarrow")
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, **options)
    return path


def tar_bytes(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


class Numbers:
    """A reader of parts that are no files. It notes each opening in `log`, from any process."""

    def __init__(self, counts, log=os.devnull):
        self.counts, self.starts, self.log = list(counts), np.cumsum([0, *counts]), log

    def __call__(self, part):
        with open(self.log, "a") as file:
            file.write(f"{part}\n")
        return range(self.starts[part], self.starts[part + 1])

    def blocks(self, **options):
        return rd.blocks(range(len(self.counts)), self, counts=self.counts, **options)

    def opened(self):
        """The parts that were opened since the last call."""
        parts = [int(line) for line in self.log.read_text().split()] if self.log.exists() else []
        self.log.unlink(missing_ok=True)
        return parts


def flat(batches):
    return [int(value) for batch in batches for value in np.ravel(batch)]


class _Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.server.requests.append((self.path, bool(wanted)))
        if not (wanted and self.server.ranges):
            return super().do_GET()
        with open(self.translate_path(self.path), "rb") as file:
            data = file.read()[int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextlib.contextmanager
def served(folder, ranges=True):
    """The address of `folder` on loopback, and the list of (path, whether a range) that is asked for."""
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(_Handler, directory=folder)
    ) as server:
        server.requests, server.ranges = [], ranges
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.requests
        finally:
            server.shutdown()
            thread.join()
