-- The training set, straight from the definition in ../README.md. For small data only.
-- In a data directory: duckdb < oracle.sql    (writes expected.parquet)
CREATE TABLE events AS FROM 'events.csv';

-- Where each window of a spine row starts: floor((t - W) / H) * H.
CREATE TABLE spine AS
SELECT *,
  (ts -   3600000) //  300000 *  300000 AS from_1h,
  (ts -  86400000) // 3600000 * 3600000 AS from_24h,
  (ts - 604800000) // 3600000 * 3600000 AS from_7d
FROM 'spine.csv';

CREATE TABLE by_user AS
SELECT row_id,
  count(*) FILTER (behavior = 'pv'   AND e.ts >= from_1h)  AS user__views_1h,
  count(*) FILTER (behavior = 'pv'   AND e.ts >= from_24h) AS user__views_24h,
  count(*) FILTER (behavior = 'pv'   AND e.ts >= from_7d)  AS user__views_7d,
  count(*) FILTER (behavior = 'cart' AND e.ts >= from_24h) AS user__carts_24h,
  count(*) FILTER (behavior = 'buy'  AND e.ts >= from_7d)  AS user__buys_7d,
  coalesce(sum(price) FILTER (behavior = 'buy' AND e.ts >= from_24h), 0) AS user__spend_24h,
  coalesce(sum(price) FILTER (behavior = 'buy' AND e.ts >= from_7d), 0)  AS user__spend_7d,
  avg(price) FILTER (behavior = 'pv'  AND e.ts >= from_24h) AS user__avg_price_24h,
  max(price) FILTER (behavior = 'buy' AND e.ts >= from_7d)  AS user__max_price_7d,
  first(e.item_id ORDER BY e.ts DESC, e.item_id DESC) FILTER (e.ts >= from_7d) AS user__last_item_7d
FROM spine s LEFT JOIN events e ON e.user_id = s.user_id AND e.ts < s.ts
GROUP BY row_id;

CREATE TABLE by_item AS
SELECT row_id,
  count(*) FILTER (behavior = 'pv'  AND e.ts >= from_1h)  AS item__views_1h,
  count(*) FILTER (behavior = 'pv'  AND e.ts >= from_24h) AS item__views_24h,
  count(*) FILTER (behavior = 'buy' AND e.ts >= from_24h) AS item__buys_24h,
  count(*) FILTER (behavior = 'buy' AND e.ts >= from_7d)  AS item__buys_7d
FROM spine s LEFT JOIN events e ON e.item_id = s.item_id AND e.ts < s.ts
GROUP BY row_id;

COPY (
  SELECT * EXCLUDE (from_1h, from_24h, from_7d)
  FROM spine JOIN by_user USING (row_id) JOIN by_item USING (row_id)
  ORDER BY row_id
) TO 'expected.parquet';
