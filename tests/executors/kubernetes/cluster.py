"""A real one-node cluster on loopback: etcd, the API server, the controller manager, the scheduler and a kubelet."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.executors.kubernetes.node import build_node_command
from tests.polling import wait_until
from tests.servers import LOOPBACK, ServerMissing, find_free_port

CONDA_PREFIX = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidegate-kubernetes"
_INSTALL_CONDA = f"micromamba create -p {CONDA_PREFIX} -c conda-forge kubernetes-server kubernetes-client etcd"
_CONDA_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl")
_DEBIAN_PROGRAMS = ("containerd", "ctr", "runc", "busybox", "openssl", "unshare")
_CONTROLLERS = "job,garbagecollector,resourcequota,serviceaccount,root-ca-cert-publisher"


class Cluster:
    """Every client gets an explicit kubeconfig, so no test can reach another cluster."""

    def __init__(self, has_node=True, has_controllers=True):
        self._has_node, self._has_controllers = has_node, has_controllers
        self._search_path = os.pathsep.join([str(CONDA_PREFIX / "bin"), os.environ["PATH"], "/usr/sbin"])
        for programs, fix in (
            (_CONDA_PROGRAMS, _INSTALL_CONDA),
            (_DEBIAN_PROGRAMS if has_node else ("openssl",), "apt-get install containerd runc busybox-static openssl"),
        ):
            if missing := [name for name in programs if not shutil.which(name, path=self._search_path)]:
                raise ServerMissing(f"{', '.join(missing)} not installed: {fix}")
        if has_node and os.geteuid():
            raise ServerMissing("the kubelet needs root")
        self.directory = Path(tempfile.mkdtemp(prefix="tidegate-cluster-"))
        self.port = find_free_port()
        self._etcd_url = f"http://{LOOPBACK}:{find_free_port()}"
        self.certificate, self.key = self.directory / "cluster.crt", self.directory / "cluster.key"
        self._processes = {}
        administrator = {"client-certificate": str(self.certificate), "client-key": str(self.key)}
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig", administrator)

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for name in reversed(list(self._processes)):
            self.kill_process(name)
        shutil.rmtree(self.directory)

    def write_kubeconfig(self, path, user, namespace="default"):
        """Write a kubeconfig for `user`, and return `path`."""
        server = {"server": f"https://{LOOPBACK}:{self.port}", "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(config))
        return path

    def run_kubectl(self, *arguments, stdin=None, check=True):
        """Run kubectl as the administrator, and return its completed process."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'cache'}"]
        process = subprocess.run(
            ["kubectl", *options, *map(str, arguments)],
            input=stdin,
            env={"PATH": self._search_path},
            capture_output=True,
            text=True,
        )
        assert not (check and process.returncode), process.stderr
        return process

    def start_api_server(self):
        """Start the API server, and wait until it is ready."""
        self._start_process(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--service-account-issuer=https://tidegate.test",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=TaintNodesByCondition",  # the node has no network plugin, so is not ready
            "--kubelet-preferred-address-types=Hostname",
            *(f"--{name}-file={self.certificate}" for name in ("tls-cert", "client-ca")),
            *(f"--{name}-file={self.key}" for name in ("tls-private-key", "service-account-key")),
            f"--service-account-signing-key-file={self.key}",
            f"--kubelet-client-certificate={self.certificate}",
            f"--kubelet-client-key={self.key}",
        )
        self._wait_for_output("kube-apiserver", "get", "--raw=/readyz")

    def kill_process(self, name):
        """Kill one of the cluster's processes."""
        process = self._processes.pop(name)
        process.send_signal(signal.SIGKILL)
        process.wait()

    def _start(self):
        subject = ["-subj", "/O=system:masters/CN=administrator", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
        request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -addext keyUsage=digitalSignature,keyCertSign"
        command = [*request.split(), *subject, "-keyout", self.key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)
        self._start_process(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            "--unsafe-no-fsync",
            f"--listen-peer-urls=http://{LOOPBACK}:{find_free_port()}",
        )
        self.start_api_server()
        if not self._has_controllers:
            return
        options = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500")
        self._start_process(
            "kube-controller-manager", *options, f"--controllers={_CONTROLLERS}", f"--root-ca-file={self.certificate}"
        )
        if not self._has_node:
            return
        self._start_process("kube-scheduler", *options)
        self._start_process(*build_node_command(self.directory, self.kubeconfig, self.certificate, self._search_path))
        self._wait_for_output("unshare", "get", "nodes", "--output=name")

    def _start_process(self, program, *arguments):
        with open(self.directory / f"{program}.log", "a") as log:
            self._processes[program] = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", program, *arguments],  # it ends even if the test process is killed
                env={"PATH": self._search_path, "GOGC": "400"},
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _wait_for_output(self, program, *arguments):
        process = self._processes[program]

        def is_ready():
            assert process.poll() is None, (self.directory / f"{program}.log").read_text()[-3000:]
            time.sleep(0.5)  # each run of kubectl is expensive
            return self.run_kubectl(*arguments, check=False).stdout

        wait_until(is_ready, timeout=120)
