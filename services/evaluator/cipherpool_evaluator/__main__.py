"""Runs the evaluator's steps: see the evaluator.py files under protocols/ and subjects/ in cipherpool_core."""

from cipherpool_service import hosting

if __name__ == "__main__":
    hosting.main("evaluator")
