"""A kubelet and containerd in private mount, PID and UTS namespaces, with images built from BusyBox.

The node cannot change the machine: its cgroups, sysctls and /etc are read-only, its system directories are temporary,
and its processes end with it. So pods have no resource limits, and they must use the host's network.
"""

import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

from tests.servers import LOOPBACK, find_free_port

IMAGE = "localhost/busybox:test"  # BusyBox alone: no bash and no Python
IMAGE_WITHOUT_SHELL = "localhost/no-shell:test"

_CONTAINERD_CONFIG = """
version = 2
root = "/run/containerd-root"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{ conf_dir = "/run/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "{directory}/runc-without-cgroups" }}
"""

# The kubelet sets these sysctls unless they have these values.
_START_SCRIPT = """
for directory in /run /var/lib /var/log /usr/libexec; do mount -t tmpfs tmpfs $directory; done
for directory in $(findmnt --list --noheadings --output TARGET --types cgroup,cgroup2); do
  mount -o remount,bind,ro $directory
done
for directory in /etc /proc/sys; do mount --rbind -o ro $directory $directory; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo ${setting#*=} >$file
  mount --bind $file /proc/sys/${setting%=*}
done
mount --make-rshared /
containerd --config containerd.toml &
until ctr version; do sleep 0.1; done
for image in *.tar; do ctr --namespace k8s.io images import $image; done
kubelet --config kubelet.json --kubeconfig "$1" --hostname-override "$2"
"""


def build_node_command(directory, kubeconfig, client_certificate, search_path):
    """Write the node's files in `directory`, and return the command that runs it there."""
    busybox = Path(shutil.which("busybox", path=search_path))
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    _write_image(directory / "busybox.tar", IMAGE, busybox, [name for name in applets if name != "busybox"])
    _write_image(directory / "no-shell.tar", IMAGE_WITHOUT_SHELL, busybox, ["echo", "cp"])
    (directory / "containerd.toml").write_text(_CONTAINERD_CONFIG.format(image=IMAGE, directory=directory))
    (directory / "runc-without-cgroups").write_text('#!/bin/sh\nexec runc --rootless=true "$@"\n')
    (directory / "runc-without-cgroups").chmod(0o755)
    kubelet_config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": LOOPBACK,
        "port": find_free_port(),
        "healthzPort": 0,
        "authentication": {"x509": {"clientCAFile": str(client_certificate)}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failCgroupV1": False,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "localStorageCapacityIsolation": False,
        "oomScoreAdj": 0,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    }
    (directory / "kubelet.json").write_text(json.dumps(kubelet_config))
    namespaces = ("--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child")
    return ["unshare", *namespaces, "bash", "-ec", _START_SCRIPT, "node", kubeconfig, LOOPBACK]


def _write_image(path, name, busybox, applets):
    """Write an archive in the format of `docker save`."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        _add_member(archive, "bin/busybox", busybox.read_bytes())
        for applet in applets:
            _add_member(archive, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    config = {
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "os": "linux",
        "config": {"Env": ["PATH=/bin", "IMAGE_VARIABLE=from-image"], "Cmd": ["sleep", "86400"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        _add_member(archive, "layer.tar", layer.getvalue())
        _add_member(archive, "config.json", json.dumps(config).encode())
        _add_member(archive, "manifest.json", json.dumps(manifest).encode())


def _add_member(archive, name, content=b"", **attributes):
    member = tarfile.TarInfo(name)
    for attribute, value in {"size": len(content), "mode": 0o755, **attributes}.items():
        setattr(member, attribute, value)
    archive.addfile(member, io.BytesIO(content))
