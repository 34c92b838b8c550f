"""Runs this role's steps of every protocol: see aggregator.py in each folder of cipherpool_core/protocols."""

from cipherpool_service import hosting

if __name__ == "__main__":
    hosting.main("aggregator")
