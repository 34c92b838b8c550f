"""From SQL to a plan: encode rows as integer vectors, combine them by a circuit, decode the totals."""
