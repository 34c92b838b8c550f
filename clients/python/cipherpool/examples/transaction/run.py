"""A transaction that proceeds only when three of five banks agree: the code that authorises it is in their custody.

Start the servers in another terminal, then run this file with the same folder:

    cipherpool up --dir trial --holder bank1 --holder bank2 --holder bank3 --holder bank4 --holder bank5
    python run.py trial
"""

import json
import sys
from pathlib import Path

from cipherpool import Client, Home
from cipherpool.errors import StateError


def transact(owner: Client, banks: dict[str, Client]) -> str:
    """`banks` has each holder's custodian. A majority must agree."""
    threshold = len(banks) // 2 + 1
    owner.secrets.split("transfer", Path(__file__).with_name("transfer.json"), list(banks), threshold)
    request = owner.secrets.request("transfer", "Settle the quarter")
    for bank, custodian in banks.items():
        print(f"{bank} agrees. {custodian.secrets.approve(request.id).detail}")
        try:
            transfer = json.loads(owner.secrets.recover("transfer").content)
        except StateError:
            continue
        owner.secrets.drop("transfer")
        return f"The transfer of {transfer['amount']} proceeds, with the code {transfer['code']}."
    return "The transfer does not proceed."


def main(folder: Path) -> None:
    owner = Client(folder / "admin")
    # In a trial one person has every key. Between real banks, each tells the others its fingerprints.
    holders = [card for card in owner.identities() if card.role == "share-holder"]
    for card in holders:
        owner.home.trust(card.name, card.fingerprint)
        Home(folder / "members" / card.operator).trust(owner.name, owner.home.fingerprint)
    print(transact(owner, {card.name: Client(folder / "members" / card.operator) for card in holders}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
