"""Columns of free text."""

import pyarrow as pa
import pytest

from cipherpool._internal.readers import ReadSettings, read_table
from cipherpool_core.errors import DataError
from cipherpool_core.study import Table

TABLE = Table.model_validate({"columns": {"sku": {"type": "text", "missing": ["no code"]}}})


def read(cells, **settings):
    batches = read_table(pa.table({"sku": cells}), TABLE, ReadSettings(**settings), keys=["sku"])
    return [cell for batch in batches for cell in batch.column("sku").to_pylist()]


def test_text_keeps_its_spelling_and_loses_the_spaces_around_it():
    cells = ["St. Ives", " St. Ives\u00a0", "A\u030arhus", "007", "1.50", "1,001", "1E+5", "-", "", None, "no code"]
    assert read(cells) == ["St. Ives", "St. Ives", "Århus", "007", "1.50", "1,001", "1E+5", "-", None, None, None]


def test_numbers_are_read_as_a_person_would_write_them():
    assert (read([12, None]), read([12.0, 1.5, float("nan")])) == (["12", None], ["12", "1.5", None])


def test_a_word_that_may_mean_null_must_be_settled():
    with pytest.raises(DataError, match="may be text, or a mark for a missing value"):
        read(["NA"])
    assert (read(["NA"], missing=["NA"]), read(["NA"], verbatim_keys=True)) == ([None], ["NA"])


@pytest.mark.parametrize("cell", ["x" * 1001, "a\0bcdef"], ids=["long", "zero"])
def test_text_past_the_limit_is_refused(cell):
    with pytest.raises(DataError, match="is not text of up to 1,000 characters"):
        read([cell])
