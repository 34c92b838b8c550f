"""The client of an owner's encrypted tables."""
