"""The addresses of pages, under the server's path prefix."""

import re
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from fastapi import Request

from opwatch.pages import assets
from opwatch.store.projects import Project

# Browsers and proxies rewrite slashes and dots in a path, so any other name goes in the query.
_PLAIN_NAME = re.compile(r"\w[\w.@+-]*", re.ASCII)
_HASH = re.compile(r"[0-9a-f]{7,64}")


def is_hash(revision: str) -> bool:
    return bool(_HASH.fullmatch(revision))


def _query(values: dict[str, object]) -> str:
    given = {name: value for name, value in values.items() if value not in (None, "", [])}
    return f"?{urlencode(given, doseq=True)}" if given else ""


@dataclass(frozen=True)
class Links:
    request: Request
    project: Project | None = None

    @property
    def root(self) -> str:
        return str(self.request.scope.get("root_path", ""))

    @property
    def path(self) -> str:
        """The request's path without the prefix."""
        return str(self.request.scope["path"]).removeprefix(self.root)

    def absolute(self, address: str) -> str:
        """One of these addresses, as it is written outside the server."""
        if public_url := self.request.app.state.settings.public_url:
            return f"{public_url.rstrip('/')}{address.removeprefix(self.root)}"
        return f"{self.request.url.scheme}://{self.request.url.netloc}{address}"

    def site(self, path: str = "", **query: object) -> str:
        return f"{self.root}/{path}{_query(query)}"

    def is_own_page(self, address: str) -> bool:
        """Whether it is a project's page. No link may send anyone on to another site."""
        return bool(re.fullmatch(rf"{re.escape(self.site())}p/[!-~]+", address))

    def static(self, name: str) -> str:
        return self.site(f"static/{name}", v=assets.version(name))

    def here(self, **changes: object) -> str:
        """This page with some of its query changed."""
        given = self.request.query_params
        query = {name: given.getlist(name) for name in given} | changes
        return f"{self.root}{quote(self.path)}{_query(query)}"

    def overview(self, name: str) -> str:
        return self.site(f"p/{quote(name, safe='')}")

    def page(self, path: str = "", **query: object) -> str:
        """A page of the project."""
        assert self.project
        return f"{self.overview(self.project.name)}/{path}".rstrip("/") + _query(query)

    def case(self, case: int, **query: object) -> str:
        return self.page(f"cases/{case}", **query)

    def incident(self, number: int, **query: object) -> str:
        return self.page(f"incidents/{number}", **query)

    def run(self, run_id: str) -> str:
        return self.page(f"runs/{quote(run_id, safe='')}")

    def commit(self, sha: str) -> str:
        return self._named("commits", sha)

    def device(self, name: str) -> str:
        return self._named("devices", name)

    def forge(self, sha: str) -> str | None:
        """The commit on GitHub, GitLab, Forgejo or Gitea, if the project names its repository."""
        repository = self.project and self.project.settings.repository_url
        if not repository or not is_hash(sha):
            return None
        return f"{repository.rstrip('/').removesuffix('.git')}/commit/{sha}"

    def _named(self, kind: str, name: str) -> str:
        plain = _PLAIN_NAME.fullmatch(name)
        return self.page(f"{kind}/{name}") if plain else self.page(f"{kind}/-", name=name)
