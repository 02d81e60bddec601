"""Real servers on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.fs

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return result


@contextmanager
def running(command, port, **options):
    """A server of our own, once it listens on `port`."""

    def listening():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([str(part) for part in command], **options) as process:
        try:
            wait_for(listening)
            yield process
        finally:
            process.terminate()


@contextmanager
def tracking_server(folder, port):
    """An MLflow server that proxies artifacts. Yields its URI."""
    command = [
        *(BIN / "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"),
        *(f"--backend-store-uri=sqlite:///{folder}/db", f"--artifacts-destination={folder}/files"),
    ]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with running(command, port, env=environment, cwd=folder, stdout=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def object_store(folder):
    """SeaweedFS with one bucket. Yields the function from a path in it to its URL."""
    keys = {"accessKey": "key", "secretKey": "s3cret"}
    user = {"name": "tests", "credentials": [keys], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    ports = {
        f"{part}.port{grpc}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for grpc in ("", ".grpc")
    }
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-s3.port.iceberg=0"),
        *(f"-s3.config={folder}/users.json", "-master.telemetry=false", "-volume.max=64"),
        *("-master.volumeSizeLimitMB=1024", "-master.electionTimeout=1s"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    query = f"?endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"

    def url(path):
        return f"s3://key:s3cret@bucket/{path}{query}"

    def takes_a_file():
        with suppress(OSError):
            fs.create_dir("bucket")
            with fs.open_output_stream("bucket/probe") as stream:
                return stream.write(b"probe")

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    with running(command, ports["s3.port"], **quiet) as process:
        try:
            fs, _ = pyarrow.fs.FileSystem.from_uri(url("") + "&allow_bucket_creation=true")
            wait_for(takes_a_file)
            yield url
        finally:
            process.kill()
