"""Every accepted job ends once, and until then has a way to go on."""

from portal.verifying.rules import ENDED, REPORT_IT, Kind, Rule

MISSING = Kind(
    "job_missing", "Retention did not delete it. Ask its owner to submit it again, and find who wrote to the database."
)
ENDED_WRONGLY = Kind("job_ended_wrongly", f"Its owner may have been told of the wrong end. {REPORT_IT}")
RAN_TWICE = Kind("job_ran_twice", f"Tell its owner, whose results may be doubled, and credit one run. {REPORT_IT}")
STUCK = Kind("job_stuck", f"It will not end by itself, and its budget's hold stays. Cancel it. {REPORT_IT}")
UNFINISHED = Kind("job_unfinished", "Wait for it or cancel it, or leave out --idle.")

OF_JOBS = (
    Rule(
        ENDED_WRONGLY,
        f"""
        SELECT 'job:' || id, format('It is %%s, and has %%s time of its end.', state,
                                    CASE WHEN ended_at IS NULL THEN 'no' ELSE 'a' END)
        FROM scheduler_job WHERE id = ANY(%(jobs)s) AND (state IN {ENDED}) = (ended_at IS NULL)
        """,
    ),
    # Resuming a job is the one thing that adds to its history after its end.
    Rule(
        ENDED_WRONGLY,
        f"""
        WITH history AS (
            SELECT job_id, max(id) AS last_event, max(id) FILTER (WHERE state IN {ENDED}) AS last_end,
                   array_agg(state ORDER BY id) FILTER (WHERE state IN {ENDED}) AS ends
            FROM scheduler_jobevent
            WHERE job_id = ANY(%(jobs)s) AND NOT (state IN {ENDED} AND message ~ ' resumed it as job [0-9]+[.]$')
            GROUP BY job_id
        )
        SELECT 'job:' || j.id, format('It is %%s, and its history has %%s%%s.', j.state,
                   coalesce('the ends: ' || array_to_string(ends, ', '), 'no end'),
                   CASE WHEN last_event > last_end THEN ', and goes on afterwards' END)
        FROM scheduler_job j LEFT JOIN history ON job_id = j.id
        WHERE j.id = ANY(%(jobs)s) AND (
            last_event > last_end OR ends IS DISTINCT FROM CASE WHEN j.state IN {ENDED} THEN ARRAY[j.state] END
        )
        """,
    ),
    Rule(
        ENDED_WRONGLY,
        f"""
        SELECT 'job:' || j.id, format('It is %%s and should have %%s tasks, but they are: %%s.', j.state, j.task_count,
                                      coalesce(string_agg(DISTINCT t.state, ', '), 'none') || ', ' || count(t.id)
                                      || ' in all')
        FROM scheduler_job j LEFT JOIN scheduler_task t ON t.job_id = j.id AND t.job_id = ANY(%(jobs)s)
        WHERE j.id = ANY(%(jobs)s) GROUP BY j.id
        HAVING j.state IN {ENDED} AND bool_or(t.state NOT IN {ENDED})
            OR NOT j.is_service AND count(t.id) <> j.task_count
            OR NOT j.is_service AND j.state = 'succeeded' AND bool_or(t.state <> 'succeeded')
        """,
    ),
    Rule(
        STUCK,
        f"""
        SELECT 'job:' || id, format('It is %%s, and all its tasks have ended.', state) FROM scheduler_job j
        WHERE id = ANY(%(jobs)s) AND state NOT IN {ENDED} AND (NOT is_service OR state = 'stopping')
          AND NOT EXISTS (SELECT FROM scheduler_task WHERE job_id = j.id AND state NOT IN {ENDED})
        """,
    ),
    Rule(
        STUCK,
        """
        SELECT 'job:' || job_id, format('Task %%s is %%s, and has no attempt under way.', coalesce(index, 0), state)
        FROM scheduler_task t WHERE job_id = ANY(%(jobs)s) AND state IN ('starting', 'running', 'stopping')
         AND NOT EXISTS (SELECT FROM scheduler_attempt WHERE task_id = t.id AND ended_at IS NULL)
        """,
    ),
    Rule(
        RAN_TWICE,
        """
        SELECT 'job:' || job_id, format('Attempt %%s began %%s.', number,
                   CASE WHEN earlier_reason = 'completed' THEN 'though the one before had succeeded'
                        ELSE 'before the one before had ended' END)
        FROM (
            SELECT job_id, number, started_at, lag(reason) OVER tries AS earlier_reason,
                   lag(coalesce(ended_at, 'infinity')) OVER tries AS earlier_end
            FROM scheduler_attempt WHERE job_id = ANY(%(jobs)s) WINDOW tries AS (PARTITION BY task_id ORDER BY number)
        ) a
        WHERE earlier_reason = 'completed' OR earlier_end > started_at + %(slack)s
        """,
    ),
)

# The audit trail is written with the job, and outlives it.
ACCEPTED = Rule(
    MISSING,
    """
    SELECT target, format('It was accepted at %%s, and is gone.', date_trunc('second', at))
    FROM projects_auditrecord r
    WHERE action = 'job.submitted' AND NOT refused AND at >= %(since)s AND target ~ '^job:[0-9]+$'
      AND NOT EXISTS (SELECT FROM scheduler_job WHERE id = substring(r.target FROM '^job:([0-9]+)$')::bigint)
      AND NOT EXISTS (SELECT FROM scheduler_deletedjob WHERE id = substring(r.target FROM '^job:([0-9]+)$')::bigint)
    """,
)

IDLE = Rule(
    UNFINISHED,
    """
    SELECT 'job:' || id, format('It is %%s. %%s', state, message) FROM scheduler_job
    WHERE state IN ('queued', 'starting', 'running', 'stopping') ORDER BY id
    """,
)
