"""The client of secrets that share holders keep."""
