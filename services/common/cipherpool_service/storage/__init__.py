"""A server's databases: its copy of each log, the bodies of messages, and its study keys."""
