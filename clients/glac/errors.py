class GlacError(Exception):
    """Any failure of the SDK. `status` is the HTTP status, or None if there was no answer.

    A query that is refused before it is sent has status 400, and an answer that breaks the API's rules 502.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message, self.status, self.code, self.param = message, status, code, param
        self.retry_after = retry_after

    @property
    def passing(self) -> bool:
        """Whether the same call may succeed later."""
        return self.status is None or self.status >= 500 or self.status in (408, 429)


def invalid(param: str, rule: str) -> GlacError:
    return GlacError(f"`{param}` must be {rule}.", status=400, code="invalid_request", param=param)
