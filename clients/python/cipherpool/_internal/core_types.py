"""Core's types that the SDK exports, gathered here since its lazy loader takes names only from its own package."""

from cipherpool_core.audit.audit_log import Audit
from cipherpool_core.audit.transcript import Verification
from cipherpool_core.crypto.identity import Card
from cipherpool_core.explain.study import Explanation
from cipherpool_core.runtime.extensions.transcript import Finding
from cipherpool_core.runtime.roles import Status
from cipherpool_core.study import Study
from cipherpool_core.subjects.hosted.facts import TableFacts
from cipherpool_core.subjects.hosted.folder import Grant

__all__ = ["Audit", "Card", "Explanation", "Finding", "Grant", "Status", "Study", "TableFacts", "Verification"]
