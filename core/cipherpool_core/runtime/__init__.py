"""The one runtime. A protocol is a table of pure steps over the signed messages of a scope."""
