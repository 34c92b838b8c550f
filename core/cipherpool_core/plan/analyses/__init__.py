"""Compiles a study's analyses: `values` reads their expressions, `items` builds them, and `checks` guards them."""
