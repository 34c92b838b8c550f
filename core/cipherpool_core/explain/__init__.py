"""Says in plain words who learns what."""
