"""Benchmarks of single cryptographic operations."""
