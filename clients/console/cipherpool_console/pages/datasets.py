"""The datasets that owners have published, and this member's own agent."""

from fastapi import APIRouter, Response

from cipherpool import Budgets, PublishedDataset, decisions
from cipherpool._internal.agent.ledger import policy_in_force
from cipherpool._internal.datasets.rules import Rules
from cipherpool_console.context import Context, PageContext
from cipherpool_core.errors import StudyError
from cipherpool_core.study.document import Source

router = APIRouter()

MOST_DECISIONS = 200


def readable(ctx: PageContext) -> tuple[list[tuple[PublishedDataset, Rules]], list[str]]:
    """Returns each published dataset with its rules, and why any others cannot be read."""
    found, problems = [], []
    for dataset in ctx.client.datasets.list():
        try:
            found.append((dataset, dataset.rules))
        except StudyError as error:
            problems.append(error.message)
    return found, problems


@router.get("/datasets")
def listing(ctx: Context) -> Response:
    published, problems = readable(ctx)
    return ctx.page("datasets", published=published, problems=problems)


@router.get("/agent")
def agent(ctx: Context) -> Response:
    policy, log = policy_in_force(home := ctx.client.home), decisions(home)[::-1]
    stated = policy.datasets if policy else {}
    return ctx.page(
        "agent",
        policy=policy,
        rules={name: Source("the agent's policy").validate(Rules, own) for name, own in stated.items()},
        budgets={budget.name.lower(): budget for budget in Budgets(home).list()},
        decisions=log[:MOST_DECISIONS],
        earlier=len(log[MOST_DECISIONS:]),
    )
