"""SQL by which a process sees that some rows have changed, without reading them."""


def digest_of_rows(columns: str) -> str:
    """An aggregate, which the rows' order does not change."""
    # A row's hash is a sum over its columns, so without the second hash two rows could trade values unseen.
    return f"coalesce(sum(hashint8extended(hash_record_extended(ROW({columns}), 0), 0)), 0)"
