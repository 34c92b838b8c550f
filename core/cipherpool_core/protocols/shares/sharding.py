"""How a join's keys are cut into pieces for upload, and into shards for the servers.

A ranged key has a slot for each possible value, and a piece is a run of those. A text key is placed by the first bits
of its pseudonym, so that equal keys meet in one shard whatever the sizes of the tables.
"""

import itertools
import math
from dataclasses import dataclass

from cipherpool_core.errors import LimitError
from cipherpool_core.plan.model.join import Join
from cipherpool_core.protocols.shares.layout import Staged
from cipherpool_core.runtime.lifecycles.sharded import MAX_SHARDS

SHARD_ENTRIES = 2**21
"""About how many values a server holds for one shard."""
FEW_PARTIES = 5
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
        """The most dummy keys that a party has in common with others, to blur the sizes of the overlaps."""
        return min(_MOST_DUMMIES, self.room)

    @property
    def blurred(self) -> list[tuple[str, ...]]:
        """The sets of parties that have dummies in common: all sets of a few parties, or else only the whole."""
        parties = tuple(self.join.quotas)
        sizes = range(2, len(parties) + 1) if len(parties) <= FEW_PARTIES else [len(parties)]
        return [subset for size in sizes for subset in itertools.combinations(parties, size)]

    @property
    def hidden_keys(self) -> int:
        """Up to this many keys, neither a table's upload nor its overlap changes the size of any message."""
        return max(0, self.coarse(0) - 2 * self.dummies)

    @property
    def largest_piece(self) -> int:
        return _with_margin(self.room) if self.join.quotas else min(self.room, self.join.slots)

    @property
    def most_keys(self) -> int:
        """The most keys in one shard. Each is among the keys of every table that must have it, or else of any table."""
        owners = min((len(source.owners) for source in self.join.required), default=len(self.join.quotas))
        return self.coarse(owners * self.largest_piece + self.dummies) if self.join.quotas else self.largest_piece

    def coarse(self, count: int) -> int:
        """Rounds a count up to four significant bits, and a small one up to a fixed size."""
        spare = max(count.bit_length() - 4, 0)
        return max(-(-count >> spare) << spare, min(_LEAST_PADDED, self.room))

    def pieces(self, party: str, keys: int) -> list[int]:
        """Returns the size of each piece that a party uploads if it has this many keys. Their number is a power of two.

        The pieces of a text key are all of one size, since every party can tell which piece a given key would be in.
        """
        quota = self.join.quotas.get(party)
        padded = min(self.coarse(keys + self.dummies), quota + self.dummies) if quota else self.join.slots
        if (count := 1 << ((padded - 1) // self.room).bit_length()) > MAX_SHARDS:
            raise LimitError(
                f"{party} has {keys:,} keys, and this query takes about {MAX_SHARDS * self.room:,} at most.",
                "Use fewer groups, aggregates or comparisons, or lower max_per_key.",
            )
        if quota:
            return [padded] if count == 1 else [_with_margin(math.ceil(padded / count))] * count
        return [padded * (number + 1) // count - padded * number // count for number in range(count)]


def _with_margin(mean: int) -> int:
    """Returns a size that a piece exceeds less than once in 10^13, where pseudonyms fall at random among the pieces."""
    return mean + 8 * math.isqrt(mean) + 16
