"""The gateway: login, identities, the study registry, and the relay for sealed messages."""
