class InstallError(Exception):
    """Its message names the cause and the cure."""
