"""What awaits a member, and telling it so."""
