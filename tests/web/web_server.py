"""A real `serve` process with its web server, and an HTTP client for it."""

import http.client
import json
import re
from contextlib import closing, suppress
from typing import NamedTuple

import psutil

from tests.polling import wait_until
from tidegate.scheduler.web.app import create_app
from tidegate.scheduler.web.app_context import AppContext
from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.tokens import Tokens

TOKEN, READ_TOKEN = "full-token", "read-token"


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class WebServer:
    def __init__(self, project, *arguments, **env):
        env = {"TIDEGATE_TOKEN": TOKEN, "TIDEGATE_READ_TOKEN": READ_TOKEN, **env}
        self.project = project
        self.process = project.start_service("--port", 0, *arguments, env=env)

    @property
    def link(self):
        return wait_until(lambda: re.search(r"http://\S+/sign-in\S+", self.process.log.read_text()))[0]

    @property
    def url(self):
        return self.link.partition("/sign-in")[0]

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def find_web_process(self):
        return _find_descendant(self.process, "tidegate-web")

    def send_request(self, method, path, body=None, token=TOKEN, source_address="127.0.0.1", **headers):
        if token:
            headers["authorization"] = f"Bearer {token}"
        if isinstance(body, dict):
            body, headers["content-type"] = json.dumps(body), "application/json"
        with closing(
            http.client.HTTPConnection("127.0.0.1", self.port, timeout=60, source_address=(source_address, 0))
        ) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read().decode())

    def get(self, path):
        return self._request_json("GET", path)

    def post_json(self, path, body=None):
        return self._request_json("POST", path, body)

    def wait_for_request(self, report):
        """Wait until the request in `report` is done or blocked, and return its progress."""
        path = f"/api/requests/{report['request']}"
        wait_until(lambda: self.get(path)["state"] in ("done", "blocked"))
        return self.get(path)

    def _request_json(self, method, path, body=None):
        response = self.send_request(method, path, body)
        assert response.status == 200, response.text
        return response.json


def create_test_app(project):
    """Return the project's application, in this process."""
    return create_app(AppContext(project.open_api(), Tokens(TOKEN, READ_TOKEN), (), ProxySettings()))


def find_command_server(service):
    """Return the command server of the `serve` process `service`."""
    return wait_until(lambda: _find_descendant(service, "tidegate-cmd"))


def _find_descendant(service, name):
    for process in psutil.Process(service.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name() == name and process.status() != psutil.STATUS_ZOMBIE:
                return process
    return None
