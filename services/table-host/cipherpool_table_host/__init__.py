"""The table host: an owner's plain tables, which answer private selected sums."""
