"""Every route and page of the app, for the tests that must leave none out."""

from fastapi.routing import iter_route_contexts


def routes_of(app):
    """Each as "METHOD path"."""
    routes = [
        f"{method} {route.path_format}"
        for route in iter_route_contexts(app.routes)
        for method in route.methods - {"HEAD"}
    ]
    assert len(routes) > 40
    return routes
