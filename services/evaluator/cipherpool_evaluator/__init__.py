"""The evaluator: computes on ciphertexts that it cannot open."""
