"""The gateway's API: one table of operations, behind both REST and gRPC."""
