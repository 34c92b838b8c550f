"""How a join's keys are cut into pieces for upload, and into shards for the servers.

A ranged key has a slot for each possible value, and a piece is a run of those. A text key is placed by the first bits
of its pseudonym, so that equal keys meet in one shard whatever the sizes of the tables.
"""

from dataclasses import dataclass

from cipherpool_core.plan.model.join import Join
from cipherpool_core.protocols.shares.layout import Staged

SHARD_ENTRIES = 2**21
"""About how many values a server holds for one shard."""
_TURN_BYTES = 200_000_000
_LEAST_TEXT_KEYS = 16
_LEAST_PADDED = 1024
_MOST_DUMMIES = 256


@dataclass(frozen=True)
class Sharding:
    join: Join
    room: int
    """The number of keys that a piece or a shard is sized for."""

    @classmethod
    def of(cls, join: Join, layout: Staged) -> "Sharding":
        least = _LEAST_TEXT_KEYS if join.quotas else min(2, join.slots)
        entries = layout.pairings * sum(lane.by_slot.entries for lane in layout.lanes)
        found = cls(join, max(least, SHARD_ENTRIES // entries))
        while found.room >= 2 * least and layout.traffic(found.most_keys) > _TURN_BYTES:
            found = cls(join, found.room // 2)
        return found

    @property
    def dummies(self) -> int:
        """The most dummy keys that all parties have in common, to blur the size of the overlap."""
        return min(_MOST_DUMMIES, self.room)

    @property
    def largest_piece(self) -> int:
        """The most keys in one piece. Pseudonyms fall at random, and exceed this less than once in 2^128."""
        return 2 * self.room + 128 if self.join.quotas else min(self.room, self.join.slots)

    @property
    def most_keys(self) -> int:
        """The most keys in one shard. Each match is among the keys of the table that has the fewest owners."""
        owners = min(len(source.owners) for source in self.join.sources)
        return self.coarse(owners * self.largest_piece) if self.join.quotas else self.largest_piece

    def coarse(self, count: int) -> int:
        """Rounds a count up to four significant bits, and a small one up to a fixed size."""
        spare = max(count.bit_length() - 4, 0)
        return max(-(-count >> spare) << spare, min(_LEAST_PADDED, self.room))

    def padded(self, party: str, keys: int) -> int:
        """Returns how many keys a party uploads if it has this many."""
        if not self.join.quotas:
            return self.join.slots
        return min(self.coarse(keys + self.dummies), self.join.quotas[party] + self.dummies)

    def pieces(self, padded: int) -> int:
        """Returns the number of pieces for this many keys. It is a power of two."""
        return 1 << ((padded - 1) // self.room).bit_length()

    def runs(self) -> list[int]:
        """Returns the first slot of each piece of a ranged key, and then the number of slots."""
        count = self.pieces(self.join.slots)
        return [self.join.slots * number // count for number in range(count + 1)]
