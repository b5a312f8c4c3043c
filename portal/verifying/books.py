"""The ledger equals the claims: to its end for an attempt that has ended, and otherwise to its last metering."""

from portal.verifying.rules import REPORT_IT, Kind, Rule

DIFFERS = Kind(
    "ledger_differs",
    f"The ledger cannot be changed, so have finance post a correction for the difference. {REPORT_IT}",
)
MISPRICED = Kind("cost_differs", f"Statements follow the ledger's amounts, so have finance look at them. {REPORT_IT}")

# Nobody pays for a node after it was last heard, nor further for a pod that its cluster turned away.
# A MIG slice such as 3g.40gb is 3 of its card's 7 parts, or of 4 on some cards. It is the one that the job asked for,
# as a device can keep its name when it is cut another way.
_QUANTITIES = """
WITH members AS (
    SELECT a.job_id, m.id, m.cpu_milli, m.memory_mib, a.started_at, m.metered_until,
           NOT m.released OR a.reason = 'turned_away' AS in_part,
           CASE WHEN m.ending = 'vanished' THEN m.exited_at ELSE a.ended_at END AS ended_at,
           substring(coalesce(r.needs, j.needs)::json ->> 'mig_profile' FROM '^[0-9]')::int AS parts
    FROM scheduler_attempt a JOIN scheduler_member m ON m.attempt_id = a.id
    JOIN scheduler_job j ON j.id = a.job_id AND j.id = ANY(%(jobs)s)
    LEFT JOIN scheduler_task t ON t.id = a.task_id AND t.job_id = ANY(%(jobs)s)
    LEFT JOIN scheduler_revision r ON r.id = t.revision_id
    WHERE a.job_id = ANY(%(jobs)s)
), held AS (
    SELECT job_id, id, meter, units * seconds AS quantity, units * seconds AS or_quantity
    FROM members, LATERAL (VALUES ('cpu', cpu_milli / 1000.0), ('ram', memory_mib / 1024.0)) AS shares (meter, units),
    LATERAL (SELECT extract(epoch FROM CASE WHEN in_part THEN metered_until ELSE ended_at END - started_at)) s (seconds)
    UNION ALL
    SELECT job_id, m.id, 'gpu', sum(whole * coalesce(parts / 7.0, 1)), sum(whole * coalesce(parts / 4.0, 1))
    FROM members m JOIN scheduler_claim c ON c.member_id = m.id,
    LATERAL (
        SELECT c.milli / 1000.0 * extract(
            epoch FROM CASE WHEN in_part THEN metered_until ELSE coalesce(c.released_at, ended_at) END - c.claimed_at
        )
    ) AS share (whole)
    GROUP BY job_id, m.id
), due AS (
    SELECT 'job:' || job_id AS reference, 'member:' || id AS source, meter, quantity, or_quantity FROM held
), posted AS (
    SELECT reference::text, source::text, meter::text, sum(quantity) AS quantity FROM billing_charge
    WHERE reference = ANY(%(references)s) AND kind = 'usage' AND meter IN ('gpu', 'cpu', 'ram')
    GROUP BY reference, source, meter
)
SELECT reference, format('For %%s the ledger has %%s %%s-seconds, and it held %%s.', source, round(billed, 6),
                         CASE meter WHEN 'ram' THEN 'GiB' ELSE upper(meter) END, round(coalesce(due.quantity, 0), 6))
FROM due FULL JOIN posted USING (reference, source, meter), coalesce(posted.quantity, 0) AS billed
WHERE least(abs(billed - coalesce(due.quantity, 0)), abs(billed - or_quantity)) > 1e-7 + billed * 1e-9
  -- A service keeps only its latest replicas.
  AND NOT (due.quantity IS NULL AND (SELECT is_service FROM scheduler_job WHERE id = substr(reference, 5)::bigint))
"""

OF_JOBS = (
    Rule(DIFFERS, _QUANTITIES),
    Rule(
        MISPRICED,
        """
        SELECT reference, format('Line %%s of the ledger is for %%s, and its quantity at its rate is %%s.', id, amount,
                                 round(priced, 10))
        FROM billing_charge,
        LATERAL (SELECT quantity * per_hour / CASE WHEN meter IN ('egress', 'energy') THEN 1 ELSE 3600 END) p (priced)
        WHERE reference = ANY(%(references)s) AND kind = 'usage' AND abs(amount - priced) > 1e-8
        """,
    ),
    # A correction stands beside a job's cost.
    Rule(
        MISPRICED,
        """
        SELECT 'job:' || id, format('It shows a cost of %%s, and its lines in the ledger come to %%s.', cost,
                                    coalesce(total, 0))
        FROM scheduler_job LEFT JOIN (
            SELECT reference, sum(amount) AS total FROM billing_charge
            WHERE reference = ANY(%(references)s) AND kind <> 'correction' GROUP BY reference
        ) lines ON reference = 'job:' || id
        WHERE id = ANY(%(jobs)s) AND cost <> coalesce(total, 0)
        """,
    ),
)
