"""The error whose message is meant for the person at the terminal."""


class AgentError(Exception):
    """Something that the user can mend. The message names the cause, and `hint` the next step."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message
