# The rules under which the agent of south answers questions about its synthetic patients.
datasets:
  patients:
    data: south.csv
    publish: true
    max_rows: 10000
    columns:
      age:       {type: integer, min: 0, max: 120, use: [filter, aggregate]}
      treatment: {type: category, values: [drug, placebo], use: [filter, group]}
      systolic:  {type: integer, min: 50, max: 260, use: [aggregate]}
    proposers: [analyst]
    recipients: [analyst]
    parties: [north, west]
    servers: [keyserver, evaluator]
    epsilon_budget: 10
    studies_per_day: 20
    queries:
      - SELECT treatment, COUNT(*), AVG(systolic) FROM patients WHERE age >= 40 GROUP BY treatment
