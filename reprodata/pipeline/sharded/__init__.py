"""Pipelines over shard files: their source, their orders, and packing of documents."""
