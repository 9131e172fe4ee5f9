"""The floor route: FastAPI on the service's server settings, one Redis GET of 4 KB, and an empty reply."""

from fastapi import FastAPI, Response
from redis.asyncio import Redis

from service.server import serve
from service.settings import service_settings

KEY = "floor"


def create_app() -> FastAPI:
    app, redis = FastAPI(), Redis.from_url(service_settings().store)

    @app.get("/health/ready")
    async def floor() -> Response:
        await redis.get(KEY)
        return Response()

    return app


if __name__ == "__main__":
    serve(service_settings(), "benchmarks.load.floor:create_app")
