"""Values derived from the published messages, and the checks of them, for aggregators, recipients and verifiers.

A property derives a value and checks nothing. Whoever applies a secret to one must first have run the checks of
all that it is made from. Each check takes the aggregators whose messages it looks at, and names one that cheated.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from cipherpool_core.crypto.identity import digest
from cipherpool_core.errors import StudyFailedError
from cipherpool_core.protocols.unlynx import messages as m
from cipherpool_core.protocols.unlynx.cells import CIPHERTEXT
from cipherpool_core.protocols.unlynx.limbs import Range
from cipherpool_core.runtime.extensions.transcript import CheatError
from cipherpool_core.runtime.kind import Draft, Kind
from cipherpool_core.runtime.step import StepContext
from cipherpool_core.text import listing

Body = TypeVar("Body", bound=m.Derived)


class Board:
    def __init__(self, ctx: StepContext) -> None:
        self.ctx, self.scope, self.parameters = ctx, ctx.scope, m.parameters_of(ctx.scope)
        self.group, self.aggregators = self.parameters.group, self.parameters.aggregators
        self.others = [name for name in self.aggregators if name != ctx.me]

    def context(self, kind: Kind[m.Published] | Kind[m.Upload], name: str, revision: int = 0) -> bytes:
        """Returns the context that binds a proof to its study, its step and its prover."""
        return digest("unlynx", self.scope.id, kind.name, name, revision)

    def in_round(self, kind: Kind[m.Made] | Kind[m.Switched], name: str) -> bytes:
        return digest("unlynx", self.scope.id, kind.name, name, self.ctx.round)

    def add(self, lists: Iterable[bytes], size: int) -> bytes:
        """Returns the pointwise sum of the first `size` bytes of each list."""
        return self.group.add([own[:size] for own in lists], size // self.group.point_bytes)

    def basis(self, kind: Kind[Any], name: str) -> dict[str, bytes]:
        """Returns digests of this machine's copies of the messages from which `name` makes its message of `kind`."""
        found: dict[str, bytes] = {}
        for other, digests in self.ctx.digests.items():
            if other == m.RECIPIENT_KEY.name:
                found |= {f"{other} {sender}": own for sender, own in digests.items()}
                continue
            chained = other == kind.name == m.SHUFFLED.name
            senders = self.aggregators[: self.aggregators.index(name)] if chained else sorted(digests)
            found[other] = digest("basis", *(x for sender in senders for x in (sender, digests.get(sender, b""))))
        return found

    def signed(self, kind: Kind[Body], body: Body) -> Draft:
        return kind(body.model_copy(update={"basis": self.basis(kind, self.ctx.me)}))

    def said(self, kind: Kind[Body], name: str) -> Body:
        """Returns an aggregator's message. Raises `CheatError` unless it was made from the messages in this log."""
        body, own = self.ctx.all(kind)[name], self.basis(kind, name)
        if any(own.get(key, theirs) != theirs for key, theirs in body.basis.items()):
            raise CheatError.by(name, f"its {kind.name} message is made from others than the log has", certain=False)
        return body

    # Keys

    @cached_property
    def keys(self) -> dict[str, bytes]:
        """Returns each aggregator's public key. Unlike other properties, it first checks the proofs and signatures."""
        found = {}
        for name, published in self.ctx.all(m.KEY).items():
            if (key := self.group.check_key(published.key, self.context(m.KEY, name))) is None:
                raise CheatError.by(name, "it does not prove that it has the secret of its key")
            if not self.group.check_signer(published.signatures):
                raise CheatError.by(name, "one of its signatures on the digits is wrong")
            found[name] = key
        return found

    @cached_property
    def key(self) -> bytes:
        return self.add(self.keys.values(), self.group.point_bytes)

    @cached_property
    def targets(self) -> dict[str, bytes]:
        """Returns the key of each recipient that signed the study and sent a valid key."""
        published = self.ctx.all(m.RECIPIENT_KEY).items()
        checked = {name: self.group.check_key(x.key, self.context(m.RECIPIENT_KEY, name)) for name, x in published}
        return {name: key for name, key in checked.items() if key and name in self.ctx.progress.approved}

    @property
    def entitled(self) -> set[str]:
        """Returns the members whose keys came before any computation. Others may reach some aggregators too late."""
        return {*self.scope.protocol.must_approve(self.scope), *self.ctx.progress.counted}

    # Contributions

    def claims(self, party: str, numbers: bytes) -> tuple[bytes, bytes, Sequence[Range], Sequence[bytes]]:
        """Returns the statement of a party's range proof: the key, the ciphertexts, their ranges and the signatures."""
        parameters, ranges = self.parameters, self.parameters.ranges
        signers = [parameters.checker_of(self.scope.study.parties, party)] if parameters.trusted else self.aggregators
        rows = len(numbers) // (len(ranges) * CIPHERTEXT) if parameters.selection else 1
        return self.key, numbers, ranges * rows, [self.ctx.all(m.KEY)[name].signatures for name in signers]

    def is_proven(self, party: str) -> bool:
        if not self._is_its_own(party):
            return False
        upload = self.ctx.all(m.UPLOAD)[party]
        context = self.context(m.UPLOAD, party, self.ctx.progress.counted[party])
        claims = self.claims(party, upload.numbers)
        return self.parameters.range_proof == "none" or self.group.check_ranges(claims, upload.ranges, context)

    def _is_its_own(self, party: str) -> bool:
        """Checks an upload's size and, for records, that the party encrypted them. Even a trusted aggregator's peers
        run these cheap checks, because copied records would reveal any column.
        """
        upload = self.ctx.all(m.UPLOAD).get(party)
        context = self.context(m.UPLOAD, party, self.ctx.progress.counted[party])
        if upload is None or not self._fits(upload):
            return False
        return not self.parameters.selection or self.group.check_coins(
            upload.points + upload.numbers, upload.coins, context
        )

    def charges_of(self, name: str) -> list[str]:
        parties, counted = self.scope.study.parties, self.ctx.progress.counted
        return [party for party in parties if party in counted and self.parameters.checker_of(parties, party) == name]

    def verdict(self, name: str, left_out: Iterable[str]) -> m.Verdict:
        """Returns an aggregator's verdict: the parties that it leaves out, and the sum of its other parties."""
        out, uploads = tuple(left_out), self.ctx.all(m.UPLOAD)
        kept = [uploads[party].numbers for party in self.charges_of(name) if party not in out]
        return m.Verdict(left_out=out, total=self.add(kept, self.vector_bytes))

    def check_verdicts(self, names: Iterable[str], proofs: bool) -> None:
        for name in names:
            said, charges = self.said(m.VERDICT, name), self.charges_of(name)
            for party in charges:
                out = party in said.left_out
                if out != (not self.is_proven(party) if proofs else out or not self._is_its_own(party)):
                    what = f"left out {party}, whose proof holds" if out else f"let in {party}, whose proof fails"
                    raise CheatError.by(name, f"it {what}")
            try:
                right = self.verdict(name, (party for party in charges if party in said.left_out))
            except ValueError:
                right = None
            if right is None or (said.left_out, said.total) != (right.left_out, right.total):
                raise CheatError.by(name, "its sum is not that of its parties' ciphertexts")

    @cached_property
    def left_out(self) -> list[str]:
        return [party for verdict in self.ctx.all(m.VERDICT).values() for party in verdict.left_out]

    @cached_property
    def parties(self) -> tuple[str, ...]:
        counted = self.ctx.progress.counted
        return tuple(party for party in self.scope.study.parties if party in counted and party not in self.left_out)

    def check_quorum(self) -> None:
        if len(self.parties) < self.scope.study.quorum:
            raise StudyFailedError(
                f"The proof of {listing(self.left_out, most=5)} fails, which leaves fewer parties than the study needs."
            )

    @property
    def vector_bytes(self) -> int:
        return 0 if self.parameters.selection else len(self.parameters.ranges) * self.parameters.ciphertext_bytes

    def _fits(self, upload: m.Upload) -> bool:
        if not self.parameters.selection:
            return len(upload.numbers) == self.vector_bytes
        cells = self.parameters.cells
        rows, rest = divmod(len(upload.points), cells.points * CIPHERTEXT)
        return (
            not rest
            and rows <= self.parameters.max_rows
            and len(upload.numbers) == rows * len(cells.ranges) * CIPHERTEXT
        )

    # Blinding, for totals and for records

    @property
    def to_blind(self) -> Sequence[bytes]:
        raise NotImplementedError

    def blind(self) -> m.Made:
        context, apart = self.in_round(m.BLINDED, self.ctx.me), not self.parameters.selection
        return m.Made(lists=[self.group.blind(given, apart, context) for given in self.to_blind])

    def check_blinded(self, names: Iterable[str]) -> None:
        apart = not self.parameters.selection
        for name in names:
            made, context = self.said(m.BLINDED, name).lists, self.in_round(m.BLINDED, name)
            checks = (
                self.group.check_blinded(x, apart, own, context) for x, own in zip(self.to_blind, made, strict=True)
            )
            if len(made) != len(self.to_blind) or None in checks:
                raise CheatError.by(name, "its blinded ciphertexts are not multiples of those that it was given")

    @cached_property
    def blinded(self) -> list[bytes]:
        made = self.ctx.all(m.BLINDED).values()
        return [self.add((own.lists[at] for own in made), len(given)) for at, given in enumerate(self.to_blind)]

    # The key switch

    @property
    def totals(self) -> m.Totals:
        raise NotImplementedError

    def switch(self, secret: bytes) -> m.Switched:
        totals, context = self.totals, self.in_round(m.SWITCHED, self.ctx.me)
        shares = {
            name: self.group.switch(secret, key, totals.ciphertexts, context) for name, key in self.targets.items()
        }
        return m.Switched(totals=totals, shares=shares)

    def check_switched(self, names: Iterable[str], totals: m.Totals, targets: Mapping[str, bytes]) -> None:
        for name in names:
            said, context = self.said(m.SWITCHED, name), self.in_round(m.SWITCHED, name)
            if said.totals != totals:
                raise CheatError.by(name, "it switched other ciphertexts than the result")
            for recipient, key in targets.items():
                made = said.shares.get(recipient, b"")
                if self.group.check_switched(self.keys[name], key, totals.ciphertexts, made, context) is None:
                    raise CheatError.by(name, f"its key switch to {recipient} is wrong or missing")
