"""The study file: who takes part, which columns they hold, and the question."""

from cipherpool_core.study.columns import Column, Value
from cipherpool_core.study.fields import Section
from cipherpool_core.study.model import Study, Table

__all__ = ["Column", "Section", "Study", "Table", "Value"]
