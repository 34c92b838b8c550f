# A publisher and a retailer measure a campaign: who bought in a store within seven days of seeing it?
# The retailer looks up its own stores on its own machine. The CSV files beside this are synthetic.
#   cipherpool run study.yaml --data publisher=impressions.csv \
#     --data retailer.purchases=purchases.csv --data retailer.stores=stores.csv
name: campaign-measurement
parties: [publisher, retailer]
tables:
  impressions:
    from: [publisher]
    max_per_key: 3
    columns:
      email: {type: key, normalise: [case, spaces]}
      ts: {type: timestamp, min: 2026-03-01, max: 2026-04-01}
      campaign: {type: category, values: [spring, video]}
  purchases:
    from: [retailer]
    max_per_key: 2
    columns:
      email: {type: key, normalise: [case, spaces]}
      ts: {type: timestamp, min: 2026-03-01, max: 2026-04-01}
      store: {type: integer, min: 1, max: 6}
      amount: {type: decimal, places: 2, min: 0, max: 1000}
  stores:
    from: [retailer]
    columns:
      store: {type: integer, min: 1, max: 6}
      name: {type: text}
# Both read the answer, so each must trust the other not to craft its table.
privacy: {trust: [publisher, retailer]}
query: |
  WITH in_store AS (
    SELECT email, ts, amount FROM purchases JOIN stores USING (store) WHERE name NOT ILIKE 'online%'
  )
  SELECT campaign, COUNT(DISTINCT i.email) AS buyers, ROUND(AVG(amount), 2) AS basket
  FROM impressions i JOIN in_store p ON p.email = i.email AND p.ts BETWEEN i.ts AND i.ts + INTERVAL '7 days'
  GROUP BY campaign
  ORDER BY campaign
