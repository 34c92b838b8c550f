"""Rehearsals on one machine, with real servers as child processes."""
