"""What a member keeps on its own machine."""
