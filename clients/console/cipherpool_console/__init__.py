"""The web console. It runs on the user's own machine, as the user's own identity."""
