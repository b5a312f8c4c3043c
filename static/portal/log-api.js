// Reading a log through the API. The server does a bounded piece of work for each request, so one read may take many.

export const END = Number.MAX_SAFE_INTEGER;
const LOOKED_AT_ONCE = 5000;

/** Each page in turn. With `before` in the query they go backwards. */
export async function* pages(job, query, signal) {
  const side = "before" in query ? "before" : "after";
  const asked = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "" && value !== false));
  for (;;) {
    const reply = await fetch(`/api/v1/jobs/${job}/logs?${asked}`, { signal });
    const page = await reply.json().catch(() => ({}));
    signal.throwIfAborted();
    if (!reply.ok) throw Object.assign(new Error(page.detail ?? reply.statusText), { status: reply.status });
    yield page;
    if (!page.next) return;
    asked.set(side, page.cursor);
  }
}

/** Up to `count` lines in the log's order; the `edge` from which to go on, if there is `more`; and the log's `end`. */
export async function collect(job, query, count, signal) {
  const backwards = "before" in query;
  // Going forwards by rank or task alone, the limit counts the lines that are passed over too.
  const sparse = !backwards && !query.errors && !query.search && (query.rank || query.task);
  let lines = [];
  let end, last;
  for await (last of pages(job, { ...query, limit: sparse ? LOOKED_AT_ONCE : count }, signal)) {
    end ??= last.last_seq;
    lines = backwards ? [...last.results, ...lines] : [...lines, ...last.results];
    if (lines.length >= count || (lines.length && isLong(lines))) break;
  }
  if (lines.length <= count) return { lines, edge: last.cursor, more: Boolean(last.next), end };
  lines = backwards ? lines.slice(-count) : lines.slice(0, count);
  return { lines, edge: lines.at(backwards ? 0 : -1).seq, more: true, end };
}

const isLong = (lines) => lines.reduce((sum, line) => sum + line.text.length, 0) > 2 ** 20;
