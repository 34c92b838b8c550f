"""The gate that withholds the groups below `min_group`."""

from collections.abc import Sequence
from dataclasses import replace

from cipherpool_core.bounds import Bounds
from cipherpool_core.plan.model.layout import Sums
from cipherpool_core.plan.model.plan import Plan
from cipherpool_core.plan.model.policy import Threshold
from cipherpool_core.plan.model.program import Builder, Node, Output, Program, too_large

_MAX_FACTORS = 20_000


def thresholds(plan: Plan) -> Sequence[Threshold]:
    """Returns the tests of the gate. A study that release 0.1.0 signed has no policy, and tests each block's rows."""
    return plan.policy.tests if plan.policy else [Threshold(x, plan.minimum, False) for x in plan.count_slots]


def gated(build: Builder, plan: Plan, program: Program, counts: Sequence[tuple[Node, range]]) -> Program:
    """Multiplies all of a group's outputs by r (n - 0) (n - 1) ... (n - k + 1), for each count n and its failing range.

    The gate is zero if a count is in its range. Otherwise r makes it uniform, and it divides out again.
    """
    if sum(len(failing) for _, failing in counts) > _MAX_FACTORS:
        raise too_large()
    factors = [build.sum([count], constant=-below) for count, failing in dict.fromkeys(counts) for below in failing]
    gate = build.blind(build.product_of_rows(build.stack(factors), program.groups))
    outputs = [replace(output, node=build.product([output.node, gate])) for output in program.outputs]
    for layout, span in zip(plan.layouts, plan.circuit.spans, strict=True):
        if isinstance(layout, Sums) and not layout.counted:
            outputs[span.start] = Output(gate, Bounds(0, 1))
    return replace(program, outputs=tuple(outputs), gate=gate)
