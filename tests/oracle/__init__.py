"""Random studies with their answers, worked out row by row. Nothing here imports Cipherpool."""

from oracle.studies import Case, cases

__all__ = ["Case", "cases"]
