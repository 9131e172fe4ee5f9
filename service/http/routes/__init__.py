"""The routes. docs/api.md describes them."""

from splitrec.service.http.routes import (
    catalog,
    console,
    events,
    recommendations,
    scenarios,
    segment,
    status,
    users,
)
from splitrec.service.http.routing import FastRoutes

ROUTERS = [
    events.router,
    recommendations.router,
    recommendations.admin_router,
    users.router,
    users.write_router,
    catalog.router,
    scenarios.router,
    status.router,
    status.admin_router,
    status.open_router,
    segment.router,  # FastAPI tries the routes in order, and these are many
    *console.ROUTERS,
]
FAST_ROUTES = FastRoutes(ROUTERS)
