"""The study file: who takes part, which columns they hold, and the question."""

from cipherpool_core.study.columns import Column, Value
from cipherpool_core.study.model import Section, Study, Table

__all__ = ["Column", "Section", "Study", "Table", "Value"]
