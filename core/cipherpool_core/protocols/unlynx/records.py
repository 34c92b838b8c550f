"""Section 4.3: each party sends its rows, and the aggregators shuffle, tag and add them for each question.

A tag is a token times the sum of the aggregators' secret factors for its column, which are new for each question.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from cipherpool_core.errors import ParkedError, StudyError, VerificationError
from cipherpool_core.protocols.unlynx import messages as m
from cipherpool_core.protocols.unlynx.admission import selection_for
from cipherpool_core.protocols.unlynx.board import Board
from cipherpool_core.protocols.unlynx.cells import CIPHERTEXT, Selection
from cipherpool_core.protocols.unlynx.messages import QUESTION
from cipherpool_core.release import RELEASE
from cipherpool_core.runtime.extensions.transcript import CheatError


class RecordsBoard(Board):
    @cached_property
    def selection(self) -> Selection:
        if not self.ctx.all(QUESTION):
            raise VerificationError("The parties approved a question that cannot be read.")
        try:
            return selection_for(self.scope, self.ctx.one(QUESTION).sql)
        except StudyError as error:  # The parties could plan it, so the records must not be given up over it.
            raise ParkedError(f"Release {RELEASE} cannot plan a question that was approved. {error.message}") from None

    def to_shuffle(self, name: str) -> bytes:
        """Returns the records for the first aggregator, and the previous aggregator's shuffle for any other."""
        if at := self.aggregators.index(name):
            return self._rows_of(self.aggregators[at - 1])
        cells, kind, rows = self.parameters.cells, f"V{CIPHERTEXT}", []
        for upload in map(self.ctx.all(m.UPLOAD).__getitem__, self.parties):
            points, numbers = np.frombuffer(upload.points, kind), np.frombuffer(upload.numbers, kind)
            whole = np.hstack([points.reshape(-1, cells.points), numbers.reshape(-1, len(cells.ranges))])
            rows.append(whole[:, self.selection.places].tobytes())
        return b"".join(rows)

    def shuffle(self) -> m.Made:
        given, context = self.to_shuffle(self.ctx.me), self.in_round(m.SHUFFLED, self.ctx.me)
        made = self.group.shuffle(self.key, given, len(self.selection.places), context)
        return m.Made(lists=[made[: len(given)], made[len(given) :]])

    def check_shuffled(self, names: Iterable[str]) -> None:
        for name in names:
            given, made = self.to_shuffle(name), self.said(m.SHUFFLED, name).lists
            context, width = self.in_round(m.SHUFFLED, name), len(self.selection.places)
            if len(made) != 2 or self.group.check_shuffled(self.key, given, width, b"".join(made), context) != made[0]:
                raise CheatError.by(name, "its shuffle does not hold the records that it was given")

    @cached_property
    def to_blind(self) -> Sequence[bytes]:
        return list(self.selection.to_tag(self._rows_of(self.aggregators[-1])))

    def open_tags(self, secret: bytes) -> m.Made:
        context = self.in_round(m.OPENED, self.ctx.me)
        return m.Made(lists=[self.group.switch(secret, None, given, context) for given in self.blinded])

    def check_opened(self, names: Iterable[str]) -> None:
        for name in names:
            made, context = self.said(m.OPENED, name).lists, self.in_round(m.OPENED, name)
            pairs = zip(self.blinded, made, strict=True)
            checks = (self.group.check_switched(self.keys[name], None, given, own, context) for given, own in pairs)
            if len(made) != len(self.blinded) or None in checks:
                raise CheatError.by(name, "its part of the tags is not made with its key")

    @cached_property
    def totals(self) -> m.Totals:
        """Returns, for each group, the encrypted keys of its first row and the encrypted sums of all its rows."""
        selection, shuffled, opened = self.selection, self._rows_of(self.aggregators[-1]), self.ctx.all(m.OPENED)
        tags = [
            self.group.open(given, self.add((own.lists[at] for own in opened.values()), len(given) // 2), None)
            for at, given in enumerate(self.blinded)
        ]
        groups = selection.groups(tags, len(shuffled) // (CIPHERTEXT * len(selection.places)))
        sizes, firsts = Counter(groups), {group: row for row, group in reversed(list(enumerate(groups)))}
        count = len(sizes.keys() - {None}) if selection.question.keys else 1
        sums = self.group.add_rows(selection.pick(shuffled, selection.sums), 2 * len(selection.sums), groups, count)
        labels = selection.pick(shuffled, selection.labels)
        label, each = CIPHERTEXT * len(selection.labels), CIPHERTEXT * len(selection.sums)
        starts = [label * firsts.get(group, 0) for group in range(count)]
        parts = (
            labels[start : start + label] + sums[each * group : each * (group + 1)]
            for group, start in enumerate(starts)
        )
        return m.Totals(parties=self.parties, ciphertexts=b"".join(parts), sizes=tuple(sizes[x] for x in range(count)))

    def _rows_of(self, name: str) -> bytes:
        return self.ctx.all(m.SHUFFLED)[name].lists[0]
