"""Benchmarks: the asv suite, and races against other libraries."""
