"""Shard files: where they are, what they hold, and the index of their counts. Nothing here knows of pipelines.

From the top down:

- `access` reads one file for a dataset, through the `cache`. `patterns` lists files, and `index` keeps their counts.
- `tar`, `jsonl` and `parquet` are the formats. `decoding` and `fingerprint` decompress and digest bytes as they pass.
- `storage` gives the bytes at a path or URL, and `remote` is the only user of fsspec.
- `faults` says which errors to retry and which may be skipped. `urls` says which text is secret.
"""
