"""Parses a query, and binds its names to the study's columns."""
