"""A server's own keys and certificates, and the peers that it trusts."""
