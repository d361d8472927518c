-- Counts the rows of featurepipe.parquet that differ in any cell from those of expected.parquet
-- in the same place. Sums and means of prices may differ by rounding.
CREATE MACRO near(a, b) AS coalesce(abs(a - b) <= 1e-9 * abs(b), a IS NULL AND b IS NULL);
SELECT count(*), count(*) FILTER (NOT (
  (a.row_id, a.user_id, a.item_id, a.ts, a.label, a.user__views_1h, a.user__views_24h, a.user__views_7d, a.user__carts_24h, a.user__buys_7d,
   a.user__max_price_7d, a.user__last_item_7d, a.item__views_1h, a.item__views_24h, a.item__buys_24h, a.item__buys_7d)
  IS NOT DISTINCT FROM
  (b.row_id, b.user_id, b.item_id, b.ts, b.label, b.user__views_1h, b.user__views_24h, b.user__views_7d, b.user__carts_24h, b.user__buys_7d,
   b.user__max_price_7d, b.user__last_item_7d, b.item__views_1h, b.item__views_24h, b.item__buys_24h, b.item__buys_7d)
  AND near(a.user__spend_24h, b.user__spend_24h) AND near(a.user__spend_7d, b.user__spend_7d)
  AND near(a.user__avg_price_24h, b.user__avg_price_24h)))
FROM 'featurepipe.parquet' a POSITIONAL JOIN 'expected.parquet' b;
