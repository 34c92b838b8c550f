"""Encodes a party's rows as integers, on its own machine."""
