from collections.abc import Mapping, Sequence


class GPUyardError(Exception):
    """`code` is stable, `detail` is for people, and `status` is the HTTP status if the server answered."""

    code = "error"

    def __init__(
        self,
        detail: str,
        *,
        code: str | None = None,
        status: int | None = None,
        errors: Sequence[Mapping[str, str]] = (),
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.status = status
        self.errors = list(errors)


class ConfigError(GPUyardError):
    """The URL, token, project or configuration file is missing or wrong."""

    code = "bad_config"


class FileError(GPUyardError):
    """A file or folder on this machine cannot be read, packed or written."""

    code = "bad_file"


class UnavailableError(GPUyardError):
    """The server cannot be reached, or is in trouble. Trying again later may work."""

    code = "unavailable"


class RateLimitError(UnavailableError):
    """The token has asked too often, and waiting for a while has not helped."""

    code = "rate_limited"
    retry_after_s = 1.0


class WaitTimeoutError(GPUyardError):
    """The job had not ended in the time given. It goes on."""

    code = "timeout"


class ApiError(GPUyardError):
    """The request was refused. `errors` names the fields at fault, where there are any."""

    code = "invalid"


class AuthenticationError(ApiError):
    """The token is wrong, revoked or expired."""

    code = "unauthenticated"


class NotFoundError(ApiError):
    """There is no such thing, or the caller may not see it."""

    code = "not_found"
