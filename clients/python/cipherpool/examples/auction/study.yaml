# A sealed-bid auction. The losing bids stay secret. The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data north=north.csv --data south=south.csv --data west=west.csv
name: sealed-bid-auction
parties: [north, south, west]
recipients: [seller]
tables:
  bids:
    max_rows: 3
    columns:
      lot: {type: category, values: [1, 2, 3]}
      amount: {type: decimal, places: 2, min: 0, max: 5000000}
# A lot may have only one or two bids, and the default would withhold it as a small group.
privacy: {reveal: answer}
query: |
  SELECT lot, ARG_MAX(party, amount) AS winner, MAX(amount) AS price
  FROM bids
  GROUP BY lot
