"""Helpers shared by the protocols that run on the aggregators."""

from collections.abc import Sequence

from cipherpool_core.runtime.terms import ServerRef, Terms
from cipherpool_core.study import Study

AGGREGATOR = "aggregator"
HOW_MANY = range(2, 33)


def aggregator_names(terms: Terms) -> tuple[str, ...]:
    return tuple(server.name for server in terms.servers if server.role == AGGREGATOR)


def admit_aggregators(study: Study, servers: Sequence[ServerRef]) -> list[ServerRef]:
    """Returns the aggregators. Raises `StudyError` if they all have one operator, who could then read every input."""
    aggregators = [server for server in servers if server.role == AGGREGATOR]
    if all(server.operated_by([aggregators[0].operator]) for server in aggregators):
        raise study.error(
            ("servers",),
            f"{aggregators[0].operator} operates every aggregator, and so could read every input",
            "Have another organisation operate one.",
        )
    return aggregators
