"""The ways in which a log can unfold. Each owns its kinds of message, its state, its retention and its wording."""
