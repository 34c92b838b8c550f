# Three clinics compare blood pressure under two treatments. The CSV files beside this are synthetic.
name: blood-pressure-by-treatment
parties: [north, south, west]
tables:
  patients:
    max_rows: 10000
    columns:
      age: {type: integer, min: 0, max: 120}
      treatment: {type: category, values: [drug, placebo]}
      systolic: {type: integer, min: 50, max: 260}
      weight: {type: decimal, places: 1, min: 0, max: 400}
query: |
  SELECT treatment, COUNT(*) AS patients, AVG(systolic) AS mean, STDDEV(systolic) AS deviation
  FROM patients
  WHERE age >= 40
  GROUP BY treatment
  ORDER BY treatment
