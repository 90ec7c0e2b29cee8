"""Errors whose messages are meant for users. Routes answer with `status`; commands print them."""


class OpwatchError(Exception):
    status = 500

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.message = message
        self.field = field

    @property
    def reason(self) -> str:
        """What a form says when it is refused for this."""
        return str(self)


class Unauthenticated(OpwatchError):
    status = 401


class Forbidden(OpwatchError):
    status = 403


class NotFound(OpwatchError):
    status = 404


class Conflict(OpwatchError):
    status = 409

    @property
    def reason(self) -> str:
        """Its message names the field already."""
        return self.message


class TooLarge(OpwatchError):
    status = 413


class Invalid(OpwatchError):
    status = 422


class TooManyFailures(OpwatchError):
    status = 429

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Unavailable(OpwatchError):
    """A passing fault: the same request may succeed later."""

    status = 503
