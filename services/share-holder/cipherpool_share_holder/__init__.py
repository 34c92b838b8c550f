"""The share holder, which keeps one share of each secret and releases it on its custodian's approval."""
