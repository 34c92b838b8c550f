"""The runtime that all protocols share. A protocol is a table of pure steps over the signed messages of a scope."""
