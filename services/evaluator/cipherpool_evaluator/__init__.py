"""The evaluator, which computes on ciphertexts that it cannot decrypt."""
