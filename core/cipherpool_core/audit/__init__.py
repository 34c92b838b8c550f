"""Checks a study's log, and the proofs in it, without any secret."""
