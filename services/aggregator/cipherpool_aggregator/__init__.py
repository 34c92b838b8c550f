"""The aggregator, which verifies and adds up its own share of each report, and never sees a value."""
