from agents.protocol import Ending


class AgentError(Exception):
    """The agent cannot start. The message tells the operator why."""


class CannotStart(Exception):
    """A member cannot start. The message is a sentence for the job's owner."""

    def __init__(self, detail: str, ending: Ending = Ending.START_FAILED) -> None:
        super().__init__(detail)
        self.ending = ending


class CannotEnter(Exception):
    """A running member cannot be reached. The message is a sentence for the user who tried."""


class OutOfTouch(OSError):
    """The way to a member is down, which says nothing of the member."""


class Interrupted(Exception):
    """A member was told to stop while it was getting ready."""
