"""An answer, and the formats in which it is written out."""
