"""A real S3 server, SeaweedFS, on free loopback ports."""

import json
import subprocess
from contextlib import contextmanager

import httpx

from harness.servers import free_port, wait_until

BUCKET, KEY, SECRET = "shop", "test-key", "test-secret"


@contextmanager
def s3_server(weed, folder):
    """Yields its process, and the variables that reach it. With keys among them, a client looks for none elsewhere."""
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    flags = ports | {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.config": folder / "s3.json"}
    flags |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 100, "s3.port.iceberg": 0}
    flags |= {"master.raftHashicorp": "true", "master.electionTimeout": "1s"}
    flags |= {"filer.localSocket": folder / "filer.sock", "s3.localSocket": folder / "s3.sock"}
    command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    endpoint, filer = (f"http://127.0.0.1:{ports[name]}" for name in ("s3.port", "filer.port"))
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process:
        try:
            with httpx.Client(trust_env=False, timeout=30) as client:
                first = f"{filer}/buckets/{BUCKET}/first"
                wait_until(lambda: client.put(first, content=b"x" * 5000).is_success, "the bucket")
                wait_until(lambda: client.get(endpoint), "the S3 server")
            yield process, {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        finally:
            process.kill()
