"""The key server: one common key per study, used for one release and then destroyed."""
