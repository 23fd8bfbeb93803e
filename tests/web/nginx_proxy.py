"""A real nginx, configured by the recipe in docs/teams.md, in front of a `serve` with that page's options."""

import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.polling import wait_until
from tests.web.web_server import WebServer

PAGE = (Path(__file__).parents[2] / "docs" / "teams.md").read_text()
RECIPE = re.search(r"```nginx\n(.*?)```", PAGE, re.DOTALL)[1]
TOKEN_COMMAND, SIGN_ON_COMMAND = re.findall(r"^tidegate serve (.*)", PAGE, re.MULTILINE)
PASSWORD = "proxy-password"


class NginxProxy:
    """Only the host name, the ports and the directory differ from the recipe. `user_names` have `PASSWORD`."""

    def __init__(self, project, command, user_names):
        executable = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if executable is None:
            pytest.skip("nginx is not installed; install it with `apt-get install nginx`")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        self.url = f"https://localhost:{self._port}/tidegate"
        self.server = WebServer(project, *shlex.split(command.replace("jobs.example.com", f"localhost:{self._port}")))
        directory = project.directory / "nginx"
        directory.mkdir()
        self._write_files(directory, user_names)
        self._process = subprocess.Popen([executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"])

    def __enter__(self):
        wait_until(lambda: self._process.poll() is not None or self._is_listening())
        assert self._process.poll() is None
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", self._port)) == 0

    def _write_files(self, directory, user_names):
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        command = f"openssl req {options} -keyout jobs.key -out jobs.crt"
        subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
        (directory / "jobs.htpasswd").write_text("".join(f"{name}:{{PLAIN}}{PASSWORD}\n" for name in user_names))
        recipe = (
            RECIPE.replace(":8750", f":{self.server.port}")
            .replace("listen 443", f"listen 127.0.0.1:{self._port}")
            .replace("jobs.example.com", "localhost")
            .replace("/etc/nginx", str(directory))
        )
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary_paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (directory / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log off; {temporary_paths}\n{recipe}}}"
        )
