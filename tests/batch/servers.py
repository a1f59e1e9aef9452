"""An S3 server and a Dask cluster, which listen on loopback only."""

import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import fsspec
import pytest
from distributed import LocalCluster
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

SECRET = "dummy-secret-key"


class Flaky:
    """Gives `failure` to the requests that `fails` picks, and keeps a list of all."""

    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)
        self.reset()

    def reset(self):
        self.fails, self.failure = None, ("503 Service Unavailable", "ServiceUnavailable")
        self.requests, self.latency = [], 0

    def __call__(self, request, respond):
        self.requests.append((request["REQUEST_METHOD"], request["PATH_INFO"]))
        time.sleep(self.latency)
        if not (self.fails and self.fails(request)):
            return self.app(request, respond)
        request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        status, code = self.failure
        respond(status, [("Content-Type", "application/xml")])
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body.encode()]


@contextmanager
def s3_server():
    """While it runs, S3 clients of this process and of its children go to it."""
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        http = make_server("127.0.0.1", 0, flaky := Flaky(), threaded=True)
        thread.submit(http.serve_forever)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": (endpoint := f"http://127.0.0.1:{http.port}"),
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        retries = {"retries": {"max_attempts": 1}}
        patch.setitem(
            fsspec.config.conf, "s3", {"endpoint_url": endpoint, "config_kwargs": retries}
        )
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        try:
            yield flaky
        finally:
            http.shutdown()


def dask_cluster(**options):
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with mock.patch.dict(os.environ):  # Dask would leave later tests with one thread
        return LocalCluster(host="127.0.0.1", **quiet, **options)
