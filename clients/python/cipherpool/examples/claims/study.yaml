# A clinic and an insurer join their tables on an address, and neither learns whom the other knows.
# The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data clinic=clinic.csv --data insurer=insurer.csv
name: claims-by-treatment
parties: [clinic, insurer]
tables:
  patients:
    from: [clinic]
    max_rows: 1000
    max_per_key: 1
    columns:
      email: {type: key, normalise: [case, spaces]}
      treatment: {type: category, values: [drug, placebo, surgery]}
  claims:
    from: [insurer]
    max_rows: 1000
    columns:
      email: {type: key, normalise: [case, spaces]}
      amount: {type: decimal, places: 2, min: 0, max: 100000}
# Both read the answer, so each must trust the other not to craft its table.
privacy: {min_group: 10, trust: [clinic, insurer]}
query: |
  SELECT treatment, COUNT(*) AS claims, ROUND(AVG(amount), 2) AS mean
  FROM patients JOIN claims USING (email)
  GROUP BY treatment
