import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reprodata as rd
from reprodata.pipeline.sharded import packing
from tests.data import ENGINES, digests
from tests.shards.files import Numbers, flat

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def documents_of(lengths):
    tokens = itertools.count(1)
    return [list(itertools.islice(tokens, length)) for length in lengths]


def mask(row):
    return row | {"mask": np.random.rand(len(row["tokens"]))}


def rows_of(pipeline):
    return [(row["tokens"].tolist(), row["segments"].tolist()) for row in pipeline.reader(seed=0)]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 12), max_size=14), st.integers(1, 8))
def test_every_token_comes_once_and_in_order_whether_or_not_the_lengths_are_known(lengths, length):
    documents, total = documents_of(lengths), sum(lengths)
    owners, expected = np.repeat(range(len(lengths)), lengths), []
    for start in range(0, total, length):
        inside = owners[start : start + length]
        padding = [0] * (length - len(inside))
        segments = (np.unique(inside, return_inverse=True)[1] + 1).tolist()
        expected.append(([*range(start + 1, start + 1 + len(inside)), *padding], segments + padding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "CHUNK", 3)
        indexed = [
            rd.pack(documents, length),
            rd.pack(rd.Pipeline(documents).map(list), length, lengths=lengths),
        ]
    streamed = rd.pack(lambda: iter(documents), length)
    assert [rows_of(each) for each in (*indexed, streamed)] == [expected] * 3
    assert [len(each.reader(seed=0)) for each in indexed] == [len(expected)] * 2


class Corpus(Numbers):
    def __init__(self, counts, *log):
        super().__init__(counts, *log)
        self.lengths = np.random.RandomState(0).randint(0, 20, sum(counts))
        self.documents = documents_of(self.lengths)

    def __call__(self, part):
        return [np.array(self.documents[number], np.uint16) for number in super().__call__(part)]


@pytest.mark.parametrize("engine", ENGINES)
def test_rows_and_their_draws_are_the_same_from_a_list_an_index_and_a_stream(engine):
    corpus = Corpus([9, 0, 1, 1, 12, 7])
    sources = [corpus.documents, rd.blocks(range(6), corpus), corpus.blocks(), corpus.blocks().map(list)]
    packed = [rd.pack(source, 32) for source in sources] + [rd.pack(sources[3], 32, lengths=corpus.lengths)]
    seen = [digests(rows.map(mask, name="mask").batch(2).reader(seed=0, **engine)) for rows in packed]
    assert seen == [digests(packed[0].map(mask, name="mask").batch(2).reader(seed=0))] * 5
    assert [rows.root.indexed for rows in packed] == [True, True, False, False, True]


def test_packed_parts_shuffle_shard_and_resume_with_no_replay(tmp_path):
    corpus = Corpus([40] * 40, tmp_path / "log")
    rows = rd.pack(rd.blocks(range(40), corpus), 16).shuffle(window=2).lanes(2, run=2).batch(2)
    corpus.opened()
    ranks = [rows.reader(seed=0, shard=rd.Shard(rank, 2, "keep")) for rank in range(2)]
    tokens = [token for reader in ranks for token in flat(batch["tokens"] for batch in reader) if token]
    assert tokens != sorted(tokens) and sorted(tokens) == list(range(1, corpus.lengths.sum() + 1))
    assert len(corpus.opened()) <= 2 * 40 + 4  # a part's last row ends in the next part

    loop = iter(ranks[0])
    list(itertools.islice(loop, len(ranks[0]) - 10))
    resumed = rows.reader(seed=0, shard=rd.Shard(0, 2, "keep"))
    resumed.load_state_dict(ranks[0].state_dict())
    expected = digests(loop)
    corpus.opened()
    assert digests(resumed) == expected and len(corpus.opened()) <= 8


def test_a_streamed_pack_resumes_inside_a_document():
    rows = rd.pack(rd.Pipeline(documents_of([7] * 20)).shuffle(), 5)
    reader, resumed = rows.reader(seed=0, workers=2), rows.reader(seed=0)
    loop = iter(reader)
    list(itertools.islice(loop, 3))
    resumed.load_state_dict(reader.state_dict())
    assert digests(resumed) == digests(loop) != digests(reader)[3:]


def test_what_is_skipped_becomes_padding_and_moves_no_row(tmp_path):
    for number, lines in enumerate(["[1,2]\n[3]", "[4,5,6,7,8,9]", "[10,11,12]"]):
        (tmp_path / f"{number}.jsonl").write_text(lines)
    rows = rd.pack(rd.blocks(tmp_path / "*", rd.read_jsonl, on_error="skip"), 4)
    strict = rd.pack(rd.blocks(tmp_path / "*", rd.read_jsonl), 4)
    (tmp_path / "1.jsonl").unlink()
    assert rows_of(rows) == [([1, 2, 3, 0], [1, 1, 2, 0]), ([0, 10, 11, 12], [0, 1, 1, 1])]
    with pytest.raises(rd.SampleError, match=r"1\.jsonl"):
        rows_of(strict)

    fragile = rd.Pipeline([[1], [0, 0], [3]]).map(lambda each: each * (each[0] // each[0]), on_error="skip")
    assert rows_of(rd.pack(fragile, 4, lengths=[1, 2, 1])) == [([1, 0, 0, 3], [1, 0, 0, 2])]
    assert rows_of(rd.pack(fragile, 4)) == [([1, 3, 0, 0], [1, 2, 0, 0])]


def test_neither_the_lengths_nor_a_huge_document_is_copied(tmp_path):
    np.ones(4_000_000, np.uint8).tofile(tmp_path / "huge")
    huge = np.memmap(tmp_path / "huge", mode="r")
    rd.pack([[1]], 1).reader(seed=0).at(epoch=0, step=0)
    sources = [([huge], None), (rd.blocks([0], lambda _: [huge]), None), (huge[:, None], huge)]
    tracemalloc.start()
    try:
        for documents, lengths in sources:
            assert (
                rd.pack(documents, 8, lengths=lengths)
                .reader(seed=0)
                .at(epoch=0, step=400_000)["tokens"]
                .all()
            )
        assert tracemalloc.get_traced_memory()[1] < huge.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("documents", "lengths", "error", "fix"),
    [
        (["some text"], None, rd.SampleError, "Tokenize"),
        ([[0.5]], None, rd.SampleError, "integers"),
        ([1, 2], None, rd.UsageError, "not int"),
        (lambda: [{"ids": [1]}], None, rd.SampleError, "not dict"),
        ([[1, 2], [3]], [2], rd.UsageError, "one length for each"),
        ([[1, 2], [3]], [1, 2], rd.SampleError, "2 tokens, and its length was given as 1"),
        ([[1, 2], [3]], [0, 1], rd.SampleError, "2 tokens, and its length was given as 0"),
        ([[1, 2, 3, 4], [5]], [4, 0], rd.SampleError, "1 tokens, and its length was given as 0"),
        ([[1, 2], [3]], [2, -1], rd.UsageError, "number of tokens"),
        (rd.Pipeline([[1], [2]]).shuffle(), [1, 1], rd.UsageError, "Shuffle the rows"),
    ],
)
def test_bad_documents_name_the_fix(documents, lengths, error, fix):
    with pytest.raises(error, match=fix):
        rows_of(rd.pack(documents, 4, lengths=lengths))
