"""The parts of a plan, which are all that a protocol knows of a question."""
