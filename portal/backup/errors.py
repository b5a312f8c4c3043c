class BackupError(Exception):
    """The message is for the operator, and says what became of the data."""
