# Yao's problem: who is richer, with neither fortune shown. The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data first=first.csv --data second=second.csv
name: millionaires
parties: [first, second]
tables:
  a:
    from: [first]
    max_rows: 1
    columns:
      fortune: {type: integer, min: -1000000000, max: 1000000000000}
  b:
    from: [second]
    max_rows: 1
    columns:
      fortune: {type: integer, min: -1000000000, max: 1000000000000}
query: SELECT a.fortune > b.fortune AS first_is_richer FROM a, b
