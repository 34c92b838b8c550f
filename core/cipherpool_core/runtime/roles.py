"""The roles in a study, the statuses that it passes through, and how often things happen in it."""

from enum import Enum

PARTY = "party"
RECIPIENT = "recipient"
PROPOSER = "proposer"
SERVER = "server"  # Any server that computes, which the gateway does not.
GATEWAY = "auth"
KEYSERVER = "keyserver"
EVALUATOR = "evaluator"
HOLDER = "share-holder"
HOST = "table-host"
CUSTODIAN = "custodian"  # The member that a holder's card names as its operator.
MEMBERS = (PARTY, RECIPIENT, CUSTODIAN)
EVERYONE = (*MEMBERS, SERVER, GATEWAY)


class Status(str, Enum):
    PROPOSED = "proposed"
    COLLECTING = "collecting"
    EVALUATING = "evaluating"
    RELEASED = "released"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self not in (Status.PROPOSED, Status.COLLECTING, Status.EVALUATING)

    @property
    def ended_early(self) -> bool:
        return self.ended and self is not Status.RELEASED

    def has_reached(self, other: "Status") -> bool:
        order = list(Status)
        return self is other if self.ended else order.index(self) >= order.index(other)

    def __str__(self) -> str:
        return self.value


OPEN = (Status.PROPOSED, Status.COLLECTING)
UNDER_WAY = (Status.COLLECTING, Status.EVALUATING)


class Per(Enum):
    """How often a message is sent or a step is run."""

    STUDY = "study"
    ROUND = "round"
    """There is one release for each round. A study has one round, unless it is a series or takes questions."""

    BATCH = "batch"
    """A party or the gateway opens a batch by sending one message to each reader. The part numbers it."""

    STAGE = "stage"
    """Servers take turns at one computation. The part numbers the turn, and a step reads what its earlier runs kept."""
    SHARD = "shard"
    """Servers take turns at each share of the work, all shards at once. The round numbers the shard, and the part the
    turn. A step reads what its previous turn kept."""
