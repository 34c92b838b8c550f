"""The key server, which makes one common key per study, uses it for one release and then destroys it."""
