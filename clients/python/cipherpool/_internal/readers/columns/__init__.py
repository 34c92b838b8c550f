"""Converts whole columns, and settles what a single cell leaves open."""
