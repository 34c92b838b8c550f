"""The Cipherpool SDK."""
