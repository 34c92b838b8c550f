"""`reveal: safe` on a party's own machine, for a protocol that has no release step.

If no party has one or two rows in a subset, then no sum over parties has. So a party that has does not contribute.
"""

from collections.abc import Sequence

from cipherpool_core.errors import DataError
from cipherpool_core.plan.expr.answer import cell
from cipherpool_core.plan.expr.wording import describe, rows_that
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.text import listing, printable


def refuse_small(plan: Plan, party: str, counted: Sequence[int]) -> list[int]:
    """Returns the plan's own vector from that of `plan.counting`, unless a recipient could isolate a small subset."""
    assert plan.policy is not None
    width, slots = len(plan.counting.circuit.group_slots), plan.circuit.group_slots
    for test in plan.policy.tests if plan.policy.viewers != (party,) else ():
        for group, count in enumerate(counted[plan.count_slots[test.subset] :: width]):
            if count in test.failing:
                keys = (
                    f"{describe(x)} = {'NULL' if v is None else cell(x, v)}" for x, v in plan.keys_of(group).items()
                )
                place = f" in the group {listing(sorted(keys))}" if plan.keys else ""
                rows = f" that {rows_that(test.subset)}" if test.subset else ""
                raise DataError(
                    printable(f"{party} has only 1 or 2 rows{place}{rows}, and this protocol cannot withhold them."),
                    "Use protocol: shares, which withholds such a group from the answer. Or make the groups wider. "
                    "Or, if every party accepts that small groups are shown, set privacy.reveal to answer.",
                )
    entries = (zip(counted[start : start + len(slots)], slots, strict=True) for start in range(0, len(counted), width))
    return [min(entry, 1) if slot.zero_test else entry for own in entries for entry, slot in own]
