"""A server's logs and metrics."""
