"""Benchmarks. Each runs beside its peer, in the same run, and reports the ratio."""
