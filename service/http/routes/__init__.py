"""The routes. docs/api.md describes them."""

from splitrec.service.http.routes import catalog, events, inspector, recommendations, scenarios, status, users
from splitrec.service.http.routing import FastRoutes

ROUTERS = [
    events.router,
    recommendations.router,
    recommendations.admin_router,
    users.router,
    catalog.router,
    scenarios.router,
    status.router,
    status.open_router,
    inspector.router,
    inspector.open_router,
]
FAST_ROUTES = FastRoutes(ROUTERS)
