"""Private selected sums: the owner's side (`owner`), the client's (`queries`), and a rehearsal of both (`local`)."""
