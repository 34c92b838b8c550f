"""The share holder: one share of each secret, released on its custodian's approval."""
