"""The console's files, and the routes that only it uses. Those are not public, and may change.

Ids travel in bodies, because a browser drops `..` from any path.
"""

from splitrec.service.http.routes.console import files, histories, items, overview, preview

ROUTERS = [files.router, histories.router, items.router, overview.router, preview.router]
