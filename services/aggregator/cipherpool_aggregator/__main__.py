"""Runs the aggregator's steps, which are in the aggregator.py files under cipherpool_core/protocols."""

from cipherpool_service import hosting

if __name__ == "__main__":
    hosting.main("aggregator")
