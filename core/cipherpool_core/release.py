"""The version of Cipherpool. Roles exchange it, so that a refusal can say who runs which version."""

from typing import Annotated

from pydantic import Field

RELEASE = "0.2.0"
FIRST_RELEASE = "0.1.0"
"""The only release that does not report its version number."""

ReleaseName = Annotated[str, Field(pattern=r"^[0-9A-Za-z.+!-]{0,40}$")]
