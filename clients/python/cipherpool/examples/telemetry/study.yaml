# How fast does an app start, and how often does it crash? devices.csv is synthetic.
name: app-health
protocol: prio
parties: [vendor]
open: {window: 1 hour}
min_batch: 100
# Nobody can count a platform's reports before they are opened, so a small group is shown too.
privacy: {reveal: answer}
tables:
  launches:
    columns:
      platform: {type: category, values: [android, ios, web]}
      start_ms: {type: integer, min: 0, max: 10000, clip: true}
      crashed: {type: boolean}
query: |
  SELECT platform, COUNT(*) AS launches, AVG(start_ms) AS mean_start_ms, COUNT(*) FILTER (WHERE crashed) AS crashes
  FROM launches GROUP BY platform ORDER BY platform
