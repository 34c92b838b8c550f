"""The owner's side and the client's side of private selected sums."""
