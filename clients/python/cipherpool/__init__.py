"""The Cipherpool SDK. `Client` takes part in real studies; `run` rehearses one on this machine."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cipherpool import errors as errors
    from cipherpool._internal.auditing import verify_audit as verify_audit
    from cipherpool._internal.budgets import Budgets as Budgets
    from cipherpool._internal.budgets import DatasetBudget as DatasetBudget
    from cipherpool._internal.client import Client as Client
    from cipherpool._internal.custody import ExportedShare as ExportedShare
    from cipherpool._internal.custody import Recovery as Recovery
    from cipherpool._internal.custody import Secret as Secret
    from cipherpool._internal.custody import Secrets as Secrets
    from cipherpool._internal.custody import combine_shares as combine_shares
    from cipherpool._internal.device import Device as Device
    from cipherpool._internal.device import submit as submit
    from cipherpool._internal.draft import Draft as Draft
    from cipherpool._internal.draft import draft_study as draft_study
    from cipherpool._internal.home import Home as Home
    from cipherpool._internal.offline import check as check
    from cipherpool._internal.offline import explain as explain
    from cipherpool._internal.offline import load_study as load_study
    from cipherpool._internal.rehearsal import run as run
    from cipherpool._internal.result import Result as Result
    from cipherpool._internal.result import Window as Window
    from cipherpool._internal.selected.local import run_select as run_select
    from cipherpool._internal.selected.owner import TableHost as TableHost
    from cipherpool._internal.selected.queries import Catalogue as Catalogue
    from cipherpool._internal.selected.queries import HostedTables as HostedTables
    from cipherpool._internal.sharing import SecretRequest as SecretRequest
    from cipherpool._internal.state import Asked as Asked
    from cipherpool._internal.state import StudyState as StudyState
    from cipherpool._internal.stored import StoredTable as StoredTable
    from cipherpool._internal.stored import Tables as Tables
    from cipherpool._internal.tables import PostgresQuery as PostgresQuery
    from cipherpool._internal.tables import ReadSettings as ReadSettings
    from cipherpool._internal.tables import Report as Report
    from cipherpool._internal.transcripts import verify_transcript as verify_transcript
    from cipherpool_core.hosted import Grant as Grant
    from cipherpool_core.identity import Card as Card
    from cipherpool_core.runtime.audit import Audit as Audit
    from cipherpool_core.runtime.explain import Explanation as Explanation
    from cipherpool_core.runtime.protocol import Finding as Finding
    from cipherpool_core.runtime.protocol import Status as Status
    from cipherpool_core.runtime.shelf import TableFacts as TableFacts
    from cipherpool_core.runtime.transcript import Verification as Verification
    from cipherpool_core.study import Study as Study

# Loaded on first use, which keeps the command line quick to start.
_MODULES = {
    "Asked": "cipherpool._internal.state",
    "Audit": "cipherpool_core.runtime.audit",
    "Budgets": "cipherpool._internal.budgets",
    "Card": "cipherpool_core.identity",
    "Catalogue": "cipherpool._internal.selected.queries",
    "Client": "cipherpool._internal.client",
    "DatasetBudget": "cipherpool._internal.budgets",
    "Device": "cipherpool._internal.device",
    "Draft": "cipherpool._internal.draft",
    "Explanation": "cipherpool_core.runtime.explain",
    "ExportedShare": "cipherpool._internal.custody",
    "Finding": "cipherpool_core.runtime.protocol",
    "Grant": "cipherpool_core.hosted",
    "Home": "cipherpool._internal.home",
    "HostedTables": "cipherpool._internal.selected.queries",
    "PostgresQuery": "cipherpool._internal.tables",
    "ReadSettings": "cipherpool._internal.tables",
    "Recovery": "cipherpool._internal.custody",
    "Report": "cipherpool._internal.tables",
    "Result": "cipherpool._internal.result",
    "Secret": "cipherpool._internal.custody",
    "SecretRequest": "cipherpool._internal.sharing",
    "Secrets": "cipherpool._internal.custody",
    "Status": "cipherpool_core.runtime.protocol",
    "StoredTable": "cipherpool._internal.stored",
    "Study": "cipherpool_core.study",
    "StudyState": "cipherpool._internal.state",
    "TableFacts": "cipherpool_core.runtime.shelf",
    "TableHost": "cipherpool._internal.selected.owner",
    "Tables": "cipherpool._internal.stored",
    "Verification": "cipherpool_core.runtime.transcript",
    "Window": "cipherpool._internal.result",
    "check": "cipherpool._internal.offline",
    "combine_shares": "cipherpool._internal.custody",
    "draft_study": "cipherpool._internal.draft",
    "explain": "cipherpool._internal.offline",
    "load_study": "cipherpool._internal.offline",
    "run": "cipherpool._internal.rehearsal",
    "run_select": "cipherpool._internal.selected.local",
    "submit": "cipherpool._internal.device",
    "verify_audit": "cipherpool._internal.auditing",
    "verify_transcript": "cipherpool._internal.transcripts",
}

if not TYPE_CHECKING:
    __all__ = [*_MODULES, "errors"]

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'cipherpool' has no attribute {name!r}")
        return import_module("cipherpool.errors") if name == "errors" else getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
