"""JSON-lines files."""

import array
import bisect
import codecs
import io
import json
from collections.abc import Sequence
from typing import Any

from reprodata.shards.decoding import Rows, read_decoded
from reprodata.shards.urls import Location

# Lines are kept together in pages of about this many bytes. An object or an offset for each would outweigh short ones.
_PAGE = 2048


def read_jsonl(part: Location) -> Sequence[Any]:
    """Return the values of a JSON-lines file in UTF-8: one for each line that is not blank.

    Args:
        part: A path or URL. It may be compressed with gzip, bzip2, xz or zstd.

    Raises:
        ValueError: When a line is asked for that is not JSON. The other lines can still be read.

    Example:
        >>> list(rd.read_jsonl("talk.jsonl.gz"))
        [{'text': 'hello'}, {'text': 'goodbye'}]
    """
    lines = read_decoded(part, _Lines)
    return Rows(lines.samples_before[-1], lines.parse)


class _Lines:
    """The text of a file, in pages of whole lines."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self.pages: list[bytes] = []
        self.samples_before = array.array("q", [0])
        self._lines_before = array.array("q", [0])
        self._open_page: tuple[int, list[bytes]] = -1, []
        # Latin-1 leaves every byte as it is, and the wrapper turns each kind of line ending into "\n".
        text = io.TextIOWrapper(stream, "latin-1")
        while page := (text.read(_PAGE) + text.readline()).encode("latin-1"):
            self.pages.append(page if self.pages else page.removeprefix(codecs.BOM_UTF8))
            self.samples_before.append(self.samples_before[-1] + len(_filled_lines(self.pages[-1])))
            self._lines_before.append(self._lines_before[-1] + page.count(b"\n"))
        if self.pages and self.pages[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ValueError("it is in UTF-16 or UTF-32. Save it as UTF-8.")

    def parse(self, index: int) -> Any:
        """Return the value of the non-blank line number `index`, counted from 0."""
        page = bisect.bisect_right(self.samples_before, index) - 1
        open_page, lines = self._open_page
        if page != open_page:
            lines = _filled_lines(self.pages[page])
            self._open_page = page, lines
        offset = index - self.samples_before[page]
        try:
            return json.loads(lines[offset].decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"line {self._line_number(page, offset)} is not JSON ({error}). Write one whole value on each line, "
                "in UTF-8."
            ) from None

    def _line_number(self, page: int, offset: int) -> int:
        numbers = [number for number, line in enumerate(self.pages[page].split(b"\n"), 1) if line.strip()]
        return self._lines_before[page] + numbers[offset]


def _filled_lines(page: bytes) -> list[bytes]:
    return list(filter(bytes.strip, page.split(b"\n")))
