"""Reads one cell as a number, date, label or key."""
