# A bank stores its transactions encrypted, and has the evaluator add them up. The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data bank=january.csv
name: bank-transactions
protocol: outsourced
parties: [bank]
tables:
  transactions:
    columns:
      kind: {type: category, values: [card, cash, transfer]}
      abroad: {type: boolean}
      amount: {type: decimal, places: 2, min: -5000000, max: 5000000}
query: |
  SELECT kind, COUNT(*) AS n, SUM(amount) AS total, ROUND(AVG(amount), 2) AS mean
  FROM transactions
  GROUP BY kind
