# %% [markdown]
# # Does the drug lower blood pressure?
#
# Three clinics will not pool their rows, and get the pooled answer anyway. Run this file as a script, or cell
# by cell in Jupyter or an editor. It needs pandas, and its data is synthetic.

# %%
from pathlib import Path

import numpy as np
import pandas as pd

import cipherpool

folder = Path(cipherpool.__file__).parent / "examples" / "clinics"
frames = {clinic: pd.read_csv(folder / f"{clinic}.csv") for clinic in ("north", "south", "west")}

# %% [markdown]
# North drafts a study from its own table. The bounds and categories will be public, so it reads them first.

# %%
draft = cipherpool.draft_study(frames["north"], name="blood-pressure", parties=list(frames))
print(draft, *draft.warnings, sep="\n")

# %% [markdown]
# It puts its own question in, and sees who would learn what. The servers open the median, and not its histogram.

# %%
study = draft.study.changed(
    {
        "query": """
            SELECT treatment,
                   MEDIAN(systolic) AS median,
                   MAX(age) AS oldest,
                   LEAST_SQUARES(systolic, age, weight) AS fit
            FROM records
            GROUP BY treatment
            ORDER BY treatment
        """
    }
)
print(cipherpool.explain(study))

# %% [markdown]
# West keeps its table in German, with its own codes. Its mapping stays on its machine.

# %%
tables = frames | {"west": frames["west"].rename(columns={"age": "Alter"}).replace({"drug": "V", "placebo": "P"})}
mapping = {"columns": {"age": {"source": "Alter"}, "treatment": {"codes": {"V": "drug", "P": "placebo"}}}}
print(cipherpool.check(study, tables["west"], mapping=mapping))

# %% [markdown]
# `run` rehearses all three clinics against real local servers. Between organisations, each would call
# `approve`, `contribute` and `result` on its own `cipherpool.Client`.

# %%
answer = cipherpool.run(study, tables, mappings={"west": mapping}).to_pandas().set_index("treatment")
print(answer.T)

# %% [markdown]
# Only in a rehearsal can anyone check that against the pooled rows.

# %%
for treatment, rows in pd.concat(frames.values()).groupby("treatment"):
    known = rows.dropna()
    fit = np.linalg.lstsq(np.column_stack([np.ones(len(known)), known.age, known.weight]), known.systolic)[0]
    ours = answer.loc[treatment, ["median", "oldest", "fit_intercept", "fit_age", "fit_weight"]].astype(float)
    assert np.allclose(ours, [rows.systolic.median(), rows.age.max(), *fit])
print("The answers match.")
