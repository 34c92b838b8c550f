"""A member's connection to its gateway, and its verified view of each log."""
