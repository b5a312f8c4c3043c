"""No GPU is held twice, and nothing stays held after its attempt."""

from portal.verifying.rules import REPORT_IT, Kind, Rule

HELD_TWICE = Kind(
    "gpu_held_twice",
    "If the control plane has several machines, compare their clocks. Otherwise these jobs shared a GPU: tell their "
    f"owners. {REPORT_IT}",
)
LEFT_OVER = Kind(
    "claim_left_over",
    "No other job gets what it holds. See that the node runs no container of it, and release it as docs/faults.md "
    f"shows. {REPORT_IT}",
)
MISCOUNTED = Kind(
    "gpu_miscounted",
    "The trigger on scheduler_claim was off during a change, as in a restore of data alone. Turn it on, and set the "
    "count again as docs/faults.md shows.",
)

# At one instant, releases come first.
OF_DEVICES = Rule(
    HELD_TWICE,
    """
    WITH claims AS (
        SELECT device_id, member_id, milli, claimed_at,
               greatest(claimed_at, coalesce(released_at, 'infinity') - %(slack)s) AS released_at
        FROM scheduler_claim WHERE device_id = ANY(%(devices)s) AND (released_at IS NULL OR released_at >= %(since)s)
    ), levels AS (
        SELECT device_id, at, sum(change) OVER (PARTITION BY device_id ORDER BY at, change) AS held
        FROM claims, LATERAL (VALUES (claimed_at, milli), (released_at, -milli)) AS changes (at, change)
    )
    SELECT 'gpu:' || d.uuid, format('At %%s, %%s%%%% of it was claimed, by the jobs %%s.', at, held / 10, (
        SELECT string_agg(DISTINCT a.job_id::text, ', ')
        FROM claims c JOIN scheduler_member m ON m.id = c.member_id JOIN scheduler_attempt a ON a.id = m.attempt_id
        WHERE c.device_id = d.id AND c.claimed_at <= at AND at < c.released_at
    ))
    FROM levels JOIN scheduler_device d ON d.id = device_id WHERE held > 1000 ORDER BY d.id, at
    """,
)

# A Kubernetes node's slots keep their names when they are cut another way, so their past says nothing here.
OF_SLICES = Rule(
    HELD_TWICE,
    """
    SELECT DISTINCT 'gpu:' || card.uuid, format('Job %%s held it whole while job %%s held its slice %%s.',
                                                whole_attempt.job_id, part_attempt.job_id, slice.uuid)
    FROM scheduler_device slice
    JOIN scheduler_device card ON card.uuid = slice.card AND card.id <> slice.id
    JOIN scheduler_node n ON n.id = slice.node_id AND n.runtime <> 'kubernetes'
    JOIN scheduler_claim part ON part.device_id = slice.id JOIN scheduler_claim whole ON whole.device_id = card.id
    JOIN scheduler_member part_member ON part_member.id = part.member_id
    JOIN scheduler_member whole_member ON whole_member.id = whole.member_id
    JOIN scheduler_attempt part_attempt ON part_attempt.id = part_member.attempt_id
    JOIN scheduler_attempt whole_attempt ON whole_attempt.id = whole_member.attempt_id,
    LATERAL coalesce(least(part.released_at, whole.released_at), 'infinity') AS parted_at
    WHERE slice.id = ANY(%(devices)s) AND parted_at >= %(since)s
        AND greatest(part.claimed_at, whole.claimed_at) < parted_at - %(slack)s
    """,
)

OF_THE_POOL = (
    Rule(
        LEFT_OVER,
        """
        SELECT 'job:' || a.job_id, format('Attempt %%s is over, and claim %%s still holds %%s.', a.number, c.id, d.uuid)
        FROM scheduler_claim c JOIN scheduler_device d ON d.id = c.device_id
        JOIN scheduler_member m ON m.id = c.member_id JOIN scheduler_attempt a ON a.id = m.attempt_id
        WHERE c.released_at IS NULL AND (m.released OR a.ended_at IS NOT NULL)
        """,
    ),
    Rule(
        LEFT_OVER,
        """
        SELECT 'job:' || a.job_id, format('Member %%s still holds its share of %%s, though %%s.', m.id, n.name, why)
        FROM scheduler_member m JOIN scheduler_node n ON n.id = m.node_id
        JOIN scheduler_attempt a ON a.id = m.attempt_id JOIN scheduler_task t ON t.id = a.task_id,
        LATERAL (SELECT CASE
            WHEN a.ended_at IS NOT NULL THEN 'its attempt has ended'
            WHEN t.state NOT IN ('starting', 'running', 'stopping') THEN 'its task is ' || t.state
            WHEN n.lost AND m.phase <> 'exited' THEN 'that node is lost'
            WHEN m.phase = 'exited' AND NOT EXISTS (
                SELECT FROM scheduler_member WHERE attempt_id = a.id AND phase <> 'exited'
            ) THEN 'all its programs have ended'
        END AS why) AS fault
        WHERE NOT m.released AND why IS NOT NULL
        """,
    ),
    Rule(
        HELD_TWICE,
        """
        SELECT 'job:' || a.job_id, format('Attempt %%s is under way, and %%s is already free for others.', a.number,
                                          coalesce(d.uuid, 'its share of the node'))
        FROM scheduler_attempt a JOIN scheduler_member m ON m.attempt_id = a.id
        LEFT JOIN scheduler_claim c ON c.member_id = m.id AND c.released_at IS NOT NULL
        LEFT JOIN scheduler_device d ON d.id = c.device_id
        WHERE a.ended_at IS NULL AND (m.released OR c.id IS NOT NULL)
        """,
    ),
    Rule(
        MISCOUNTED,
        """
        SELECT 'gpu:' || uuid, format('It counts %%s thousandths as claimed, and its claims hold %%s.', claimed_milli,
                                      coalesce(held, 0))
        FROM scheduler_device d LEFT JOIN (
            SELECT device_id, sum(milli) AS held FROM scheduler_claim WHERE released_at IS NULL GROUP BY device_id
        ) open ON device_id = d.id
        WHERE claimed_milli <> coalesce(held, 0)
        """,
    ),
)
