# A synthetic trial at three hospitals: its baseline table, odds ratios and survival, under one approval.
name: trial
parties: [north, south, west]
tables:
  patients:
    max_rows: 10000
    columns:
      arm:       {type: category, values: [placebo, drug]}
      age:       {type: integer, min: 18, max: 100}
      grade:     {type: category, values: [I, II, III]}
      bmi:       {type: decimal, places: 1, min: 12, max: 60}
      responded: {type: boolean}
      days:      {type: integer, min: 0, max: 1800}
      relapse:   {type: boolean}
analyses:
  baseline: {type: summary, by: arm, columns: [age, bmi, grade]}
  odds:     {type: glm, family: binomial, outcome: responded, predictors: [arm, age, grade, bmi]}
  curves:   {type: kaplan_meier, time: days, event: relapse, by: arm, every: 30}
  test:     {type: log_rank, time: days, event: relapse, by: arm}
  hazards:  {type: cox, time: days, event: relapse, predictors: [arm, age, grade]}
