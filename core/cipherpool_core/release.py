"""Which release of Cipherpool this is. Roles tell each other, so that a refusal can name who runs which."""

from typing import Annotated

from pydantic import Field

RELEASE = "0.2.0"
FIRST_RELEASE = "0.1.0"
"""The one release that does not give its number."""

ReleaseName = Annotated[str, Field(pattern=r"^[0-9A-Za-z.+!-]{0,40}$")]
