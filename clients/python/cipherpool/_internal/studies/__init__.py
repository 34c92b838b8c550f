"""What a member does in a study, from drafting it to reading and auditing its answer."""
