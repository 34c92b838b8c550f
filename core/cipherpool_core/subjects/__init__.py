"""The things other than a query that a log can be about: a stored table, a secret and a hosted query."""
