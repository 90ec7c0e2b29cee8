"""The server's settings, each read from an OPWATCH_* environment variable."""

from typing import Literal

import platformdirs
from pydantic import Field, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

LogFormat = Literal["text", "json"]


def _default_database_url() -> str:
    return f"sqlite:///{platformdirs.user_data_path('opwatch') / 'opwatch.db'}"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPWATCH_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(default_factory=_default_database_url, repr=False)
    # Reads need a token too.
    private: bool = False
    # The address at which people reach the server, for links that leave it.
    public_url: str = ""
    # The path prefix under which a reverse proxy serves it.
    root_path: str = ""
    log_format: LogFormat = "text"

    max_request_bytes: PositiveInt = 64 * 2**20
    # Numbers, strings, lists and objects in a request, each far larger in memory than in JSON.
    max_values: PositiveInt = 2_000_000
    max_results: PositiveInt = 50_000
    max_samples: PositiveInt = 100_000
    max_name_length: PositiveInt = 1_000
    max_params: PositiveInt = 64
    # From one client to one replica, in a minute.
    max_auth_failures: PositiveInt = 30
    # At once in one replica. With more, reads could take the connections that uploads need.
    max_heavy_reads: int = Field(default=2, ge=1, le=8)
