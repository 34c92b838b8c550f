"""Compiles SQL to a plan: encode rows as integer vectors, combine them by a circuit, and decode the totals."""
