"""With this folder on PYTHONPATH, a Python process is a later release, which takes no care of what was stored.

Its planner lays vectors out in another order, and it has a stricter rule, which all that the tests store would break.
"""

from dataclasses import replace

LATER = "9.0.0"
LONG_NAME = "a study with a name that is long enough"


def become_later(patch):
    from cipherpool_core.plan import compiler
    from cipherpool_core.runtime import admission

    lay_out, check_noise = compiler.lay_out, admission.check_noise

    def backwards(*given, **more):
        first, *rest = lay_out(*given, **more)
        # Even a bare COUNT(*) gets another layout: it has its block twice.
        return (first, *reversed(rest or [replace(first, totals=())]))

    def stricter(admitted):
        if len(admitted.study.name) < len(LONG_NAME):
            raise admitted.study.error(("name",), "is too short")
        check_noise(admitted)

    patch(compiler, "lay_out", backwards)
    patch(admission, "check_noise", stricter)


if __name__ == "sitecustomize":
    from cipherpool_core import release

    release.RELEASE = LATER
    become_later(setattr)
