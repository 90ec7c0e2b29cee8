"""A visit to one of a project's pages, answered as HTML, JSON or CSV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel

from opwatch.api.dependencies import ProjectName, Snapshot
from opwatch.errors import Invalid, NotFound
from opwatch.pages.data import Format, Table, as_data
from opwatch.pages.links import Links
from opwatch.pages.rendering import render
from opwatch.pages.series_styles import SeriesStyles
from opwatch.pages.session import Reader
from opwatch.services.access import actors, projects
from opwatch.store import devices
from opwatch.store.database import Db
from opwatch.store.projects import Project

PageNumber = Annotated[int, Query(ge=1, lt=2**31)]


@dataclass(frozen=True)
class ProjectVisit:
    request: Request
    project: Project
    format: Format
    styles: SeriesStyles

    @property
    def links(self) -> Links:
        return Links(self.request, self.project)

    @property
    def is_page(self) -> bool:
        return self.format == "html"

    def size(self, on_a_page: int) -> int | None:
        """How many items to list: data is never cut into pages."""
        return on_a_page if self.is_page else None

    @contextmanager
    def keeping_the_form(self) -> Iterator[dict[str, Any]]:
        """Yields the page's `mistake` and `status`, which are set if what was typed is wrong."""
        context: dict[str, Any] = {"mistake": None}
        try:
            yield context
        except (NotFound, Invalid) as error:
            if not self.is_page:
                raise
            context |= {"mistake": error, "status": error.status}

    def answer(self, template: str, view: BaseModel, table: Table, **context: Any) -> Response:
        if self.is_page:
            return render(self.request, template, view=view, styles=self.styles, **context)
        page = self.links.path.removeprefix(f"/p/{self.project.name}") or "overview"
        table = table._replace(title=f"{self.project.name} {table.title or page}")
        return as_data(self.format, view, table, simulated=self.project.settings.simulated)


def open_visit(
    request: Request, project: ProjectName, reader: Reader, db: Snapshot, format: Format = "html"
) -> ProjectVisit:
    if reader:
        actors.require(reader, "read", project)
    # Kept on the request, so that an error's page is still one of this project's.
    stored = request.state.project = projects.get(db, project)
    names = [device.name for device in devices.of_project(db, stored.id).values()]
    return ProjectVisit(request, stored, format, SeriesStyles(names))


def reopen_visit(request: Request, project: str, db: Db) -> ProjectVisit:
    """The visit to the page whose form was refused. Its links must not lead to the form."""
    request.scope["path"] = request.scope["path"].rpartition("/")[0]
    return open_visit(request, project, None, db)


Visit = Annotated[ProjectVisit, Depends(open_visit)]
