# A weighted vote that shows only whether the motion passes, and not by how much.
# The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data north=north.csv --data south=south.csv --data west=west.csv
name: weighted-vote
parties: [north, south, west]
tables:
  north: {from: [north], max_rows: 1, columns: {in_favour: {type: boolean}}}
  south: {from: [south], max_rows: 1, columns: {in_favour: {type: boolean}}}
  west: {from: [west], max_rows: 1, columns: {in_favour: {type: boolean}}}
query: |
  SELECT 45 * north.in_favour::int + 35 * south.in_favour::int + 20 * west.in_favour::int > 50 AS passes
  FROM north, south, west
