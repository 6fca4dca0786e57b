"""A private Kubernetes control plane on loopback: etcd, the API server and the controllers."""

import base64
import contextlib
import json
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import HOST, STOP_SECONDS, ServerError, free_port

WAIT_SECONDS = 180
CONTROLLERS = "deployment,replicaset,serviceaccount,disruption"
# Reserved for documentation. Services get addresses from it, and nothing connects to them.
SERVICE_RANGE = "192.0.2.0/24"


def wait_for(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise ServerError(f"waited {WAIT_SECONDS} s for {what}")
        time.sleep(0.25)


def start(
    command: Sequence[str | Path], variables: Mapping[str, str], log: Path
) -> subprocess.Popen[bytes]:
    """The child inherits only PATH, so it cannot find the user's own cluster or proxy."""
    with log.open("wb") as output:
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )


def stop(process: subprocess.Popen[bytes], seconds: float = STOP_SECONDS) -> int:
    process.terminate()
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


@dataclass(frozen=True)
class Cluster:
    folder: Path
    url: str
    namespace: str

    def write_kubeconfig(self, user: str, token: str) -> Path:
        authority = base64.b64encode((self.folder / "authority.crt").read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        context = {"cluster": "local", "user": user, "namespace": self.namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "local", "context": context}],
            "current-context": "local",
        }
        path = self.folder / f"{user}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def attempt(self, *arguments: str | Path, body: object = None) -> tuple[bool, str]:
        """Runs kubectl as the administrator. Returns whether it succeeded, and what it printed."""
        done = subprocess.run(
            ["kubectl", "--kubeconfig", self.folder / "admin.kubeconfig", *arguments],
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder)},
            input="" if body is None else json.dumps(body),
            capture_output=True,
            text=True,
            timeout=WAIT_SECONDS,
        )
        return (True, done.stdout) if done.returncode == 0 else (False, done.stderr)

    def kubectl(self, *arguments: str | Path, body: object = None) -> str:
        succeeded, output = self.attempt(*arguments, body=body)
        if not succeeded:
            raise ServerError(f"kubectl {arguments[0]}: {output}")
        return output

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "--output=json"))


def make_certificates(folder: Path) -> None:
    def make(name: str, *options: str) -> None:
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "1"]
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run([*request, *files, *options], cwd=folder, check=True, capture_output=True)

    make("authority")
    make(
        "server",
        *("-CA", "authority.crt", "-CAkey", "authority.key"),
        *("-addext", f"subjectAltName=IP:{HOST}", "-addext", "basicConstraints=CA:FALSE"),
    )


@contextlib.contextmanager
def control_plane(folder: Path, namespace: str) -> Iterator[Cluster]:
    """Keeps its keys, data and logs in `folder`."""
    store, peers, port = f"http://{HOST}:{free_port()}", f"http://{HOST}:{free_port()}", free_port()
    cluster = Cluster(folder, f"https://{HOST}:{port}", namespace)
    make_certificates(folder)
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = cluster.write_kubeconfig("admin", token)

    with contextlib.ExitStack() as running:

        def run(program: str, *flags: str) -> None:
            running.callback(stop, start([program, *flags], {}, folder / f"{program}.log"))

        run(
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        run(
            "kube-apiserver",
            f"--etcd-servers={store}",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            f"--tls-cert-file={folder}/server.crt",
            f"--tls-private-key-file={folder}/server.key",
            f"--token-auth-file={folder}/tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={cluster.url}",
            f"--service-account-key-file={folder}/authority.key",
            f"--service-account-signing-key-file={folder}/authority.key",
        )
        wait_for("the API server", lambda: cluster.attempt("get", "--raw=/readyz")[0])
        run(
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        yield cluster
