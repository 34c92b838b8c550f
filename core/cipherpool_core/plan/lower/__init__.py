"""Lowers a plan that needs more than a sum to sums and products of the parties' vectors."""
