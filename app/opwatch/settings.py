"""The server's settings, each read from an OPWATCH_* environment variable."""

from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

LogFormat = Literal["text", "json"]


def _pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [item.rpartition("=") for item in value.split(",") if item.strip()]
    if not all(name.strip() for name, _, _ in pairs):
        raise ValueError("must be NAME=ROLE, or several of those with commas between them")
    return {name.strip(): role.strip() for name, _, role in pairs}


_Roles = Annotated[
    dict[str, Literal["read", "write", "ci", "admin"]], NoDecode, BeforeValidator(_pairs)
]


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

    # People sign in at this OpenID Connect provider, if one is named.
    oidc_issuer: str = Field(default="", pattern=r"^(https?://\S+)?$")
    oidc_client_id: str = ""
    oidc_client_secret: str = Field(default="", repr=False)
    oidc_scopes: str = "email profile"
    oidc_role_claim: str = "groups"
    # Roles by that claim's values, and by verified e-mail domain. Nobody else may sign in.
    oidc_roles: _Roles = Field(default_factory=dict)
    oidc_domains: _Roles = Field(default_factory=dict)
    oidc_session_hours: float = Field(default=24, gt=0, le=720)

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

    @model_validator(mode="after")
    def _has_whole_provider(self) -> Self:
        if bool(self.oidc_issuer) != bool(self.oidc_client_id):
            raise ValueError("sign-in needs both OPWATCH_OIDC_ISSUER and OPWATCH_OIDC_CLIENT_ID")
        return self
