"""Fits a model in rounds. `likelihood` sums one party's rows, and `newton` goes from all parties' sums to a fit."""
