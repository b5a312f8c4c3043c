import signal


def keep_ignoring_to_ourselves() -> None:
    """A user's shell would inherit what `nohup` or `&` has us ignore. It does not inherit a handler."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
