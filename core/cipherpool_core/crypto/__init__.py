"""Thin wrappers around the cryptographic libraries, and the keys and codes that are made from them."""
