"""Decodes noisy totals into estimates with confidence intervals."""
