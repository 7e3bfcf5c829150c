"""Rows that are not all in memory: streams of batches, and Dask partitions."""
