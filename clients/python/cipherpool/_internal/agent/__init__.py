"""The owner's agent, which approves studies and contributes to them by a policy."""
