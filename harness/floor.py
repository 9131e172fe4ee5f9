"""The floor route: FastAPI on the service's server settings, one Redis GET of 4 KB, and an empty reply."""

from fastapi import FastAPI, Response
from redis.asyncio import Redis

from splitrec.service.server import serve
from splitrec.service.settings import ServiceSettings, settings_from

KEY = "floor"


def create_app() -> FastAPI:
    app, redis = FastAPI(), Redis.from_url(settings_from(ServiceSettings).store)

    @app.get("/health/ready")
    async def floor() -> Response:
        await redis.get(KEY)
        return Response()

    return app


if __name__ == "__main__":
    serve(settings_from(ServiceSettings), "harness.floor:create_app")
