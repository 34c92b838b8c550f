"""The form in which a study is drafted: from a study to its fields, and back."""
