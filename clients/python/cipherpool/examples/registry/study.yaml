# Two hospitals upload encrypted visits once, and group them by diagnoses that nobody listed beforehand.
# The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data north=north.csv --data south=south.csv
name: visit-registry
protocol: unlynx
records: true
# An answer over records opens the size of every group.
privacy: {reveal: totals}
parties: [north, south]
tables:
  visits:
    max_rows: 1000
    columns:
      diagnosis: {type: key, normalise: [case]}
      ward: {type: category, values: [day, night]}
      days: {type: integer, min: 0, max: 255}
query: SELECT diagnosis, COUNT(*) AS visits, SUM(days) AS days FROM visits GROUP BY diagnosis
queries:
  - SELECT ward, AVG(days) AS mean FROM visits WHERE diagnosis IN ('asthma', 'copd') GROUP BY ward
