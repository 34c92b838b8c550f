"""Turns new messages into jobs, and runs them in workers."""
