"""Coverage-guided fuzzing of the parsers. Those in Rust have their targets in core/native/fuzz/."""
