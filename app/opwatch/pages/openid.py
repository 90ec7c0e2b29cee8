"""The exchange with an OpenID Connect provider, by a code with PKCE, state and nonce."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from authlib.common.errors import AuthlibBaseError
from joserfc.errors import JoseError
from pydantic import BaseModel

from opwatch.errors import OpwatchError, Unauthenticated, Unavailable
from opwatch.settings import Settings

# How far the provider's clock may be from this server's.
_LEEWAY_SECONDS = 30
_TIMEOUT_SECONDS = 10


class Attempt(BaseModel):
    """What a browser keeps while it is at the provider, so that any replica can finish."""

    state: str
    nonce: str
    code_verifier: str
    back: str


class Provider:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._issuer = settings.oidc_issuer.rstrip("/")

    @cached_property
    def _client(self) -> Any:
        # The import is slow, and only a server that people sign in to needs it.
        from authlib.integrations.starlette_client import OAuth

        secret = self._settings.oidc_client_secret
        return OAuth().register(
            "provider",
            client_id=self._settings.oidc_client_id,
            client_secret=secret or None,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": f"openid {self._settings.oidc_scopes}",
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
            },
        )

    async def begin(self, callback: str, back: str) -> tuple[str, Attempt]:
        """The provider's address to send the browser to, and what the browser must bring back."""
        with self._reporting_faults():
            await self._metadata()
            begun = await self._client.create_authorization_url(callback)
        return begun["url"], Attempt(**begun, back=back)

    async def claims(self, callback: str, code: str, attempt: Attempt) -> dict[str, Any]:
        """What the provider says of the person, once its ID token has passed every check."""
        with self._reporting_faults():
            metadata = await self._metadata()
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=attempt.code_verifier
            )
            expected = {
                "iss": {"essential": True, "value": metadata["issuer"]},
                "aud": {"essential": True, "value": self._settings.oidc_client_id},
            }
            claims = await self._client.parse_id_token(
                token, attempt.nonce, claims_options=expected, leeway=_LEEWAY_SECONDS
            )
            if claims is None:
                raise Unauthenticated("the provider sent no ID token")
            if "userinfo_endpoint" not in metadata or self._is_complete(claims):
                return dict(claims)
            details = await self._client.userinfo(token=token | {"userinfo": claims})
            if details.get("sub") != claims["sub"]:
                raise Unauthenticated("the provider's details are about someone else")
            return {**claims, **details}

    def _is_complete(self, claims: dict[str, Any]) -> bool:
        """A provider may keep the address or the groups out of the ID token."""
        name = self._settings.oidc_role_claim
        has_groups = name in claims or name.partition(".")[0] in claims
        return "email_verified" in claims and (has_groups or not self._settings.oidc_roles)

    async def _metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = await self._client.load_server_metadata()
        # Authlib checks this itself only from 1.10 on.
        if metadata["issuer"].rstrip("/") != self._issuer:
            raise Unauthenticated(
                f"the provider's issuer is {metadata['issuer']}, "
                f"but OPWATCH_OIDC_ISSUER is {self._issuer}"
            )
        return metadata

    @contextmanager
    def _reporting_faults(self) -> Iterator[None]:
        try:
            yield
        except OpwatchError:
            raise
        except (AuthlibBaseError, JoseError) as error:
            raise Unauthenticated(f"the sign-in was refused ({error})") from error
        except Exception as error:
            # Authlib passes on the errors of whichever HTTP library it has chosen, and of JSON.
            cause = str(error) or type(error).__name__
            raise Unavailable(f"{self._issuer} gave no usable answer ({cause})") from error
