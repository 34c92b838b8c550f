"""Real servers and their backends on loopback, for the tests and the benchmarks."""
