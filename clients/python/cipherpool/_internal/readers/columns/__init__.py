"""Converts whole columns, and resolves ambiguous cells by looking at the other cells."""
