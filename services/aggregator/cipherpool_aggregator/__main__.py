"""Runs this role's steps of every protocol: see aggregator.py in each folder of cipherpool_core/protocols."""

from cipherpool_service import node

if __name__ == "__main__":
    node.main("aggregator")
