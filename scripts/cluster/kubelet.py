"""Runs a cluster's pods as plain processes, each on a loopback address of its own.

It follows a pod's arguments, variables, readiness probe, preStop sleep and grace period. Volumes,
limits and the security context need a container runtime. Only Linux has all of 127.0.0.0/8.
"""

import base64
import ipaddress
import json
import re
import threading
import time
import urllib.request
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import Server, ServerError, free_port

from .control_plane import Cluster, start, stop

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
PORTS = ("8000", "29000", "30000")
POD_RANGE = ipaddress.ip_network("127.0.1.0/24")


@dataclass(frozen=True)
class Image:
    entrypoint: Path
    variables: Mapping[str, str]


@dataclass
class Pod:
    manifest: Any
    address: str
    deleted: threading.Event
    server: Server | None = None
    is_ready: bool = False
    exit_status: int | None = None

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])

    @property
    def container(self) -> Any:
        (only,) = self.manifest["spec"]["containers"]
        return only


class Kubelet:
    def __init__(self, cluster: Cluster, images: Mapping[str, Image]) -> None:
        self.cluster = cluster
        self.images = images
        self.pods: dict[str, Pod] = {}
        self.ports = {port: str(free_port()) for port in PORTS}
        self.threads = ThreadPoolExecutor(max_workers=64)
        self.lives: list[Future[None]] = []
        self.closing = threading.Event()

    def sync(self) -> None:
        """Starts new pods, stops deleted ones, and raises what went wrong with any."""
        for life in self.lives:
            if life.done():
                life.result()
        for manifest in self.cluster.get("pods")["items"]:
            name = manifest["metadata"]["name"]
            if name not in self.pods:
                self.pods[name] = Pod(
                    manifest, str(POD_RANGE[len(self.pods) + 1]), threading.Event()
                )
                self.lives.append(self.threads.submit(self.live, self.pods[name]))
            if "deletionTimestamp" in manifest["metadata"]:
                self.pods[name].deleted.set()

    def close(self) -> None:
        self.closing.set()
        for pod in self.pods.values():
            pod.deleted.set()
        self.threads.shutdown()

    def live(self, pod: Pod) -> None:
        # A pod that has no node is deleted at once, with no grace period.
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod.name}}
        self.cluster.kubectl("create", "-f", "-", body={**binding, "target": {"name": "stand-in"}})
        variables = self.variables(pod)
        arguments = [
            self.localise(re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], argument), pod)
            for argument in pod.container["args"]
        ]
        log = self.cluster.folder / f"{pod.name}.log"
        process = start([self.image(pod).entrypoint, *arguments], variables, log)
        try:
            probe = pod.container["readinessProbe"]["httpGet"]
            ports = {port["name"]: str(port["containerPort"]) for port in pod.container["ports"]}
            url = f"http://{pod.address}:{self.ports[ports[probe['port']]]}"
            pod.server = Server(url, process.pid, DIRECT)
            self.report(pod, is_ready=False)
            while not pod.deleted.wait(0.5):
                if process.poll() is not None:
                    raise ServerError(f"{pod.name} ended:\n{log.read_text()[-2000:]}")
                if pod.server.is_healthy(probe["path"]) != pod.is_ready:
                    self.report(pod, not pod.is_ready)
            began = time.monotonic()
            if hooks := pod.container.get("lifecycle"):
                self.closing.wait(hooks["preStop"]["sleep"]["seconds"])
            grace = pod.manifest["spec"]["terminationGracePeriodSeconds"]
            pod.exit_status = stop(process, grace - (time.monotonic() - began))
        finally:
            stop(process)
        self.cluster.kubectl("delete", "pod", pod.name, "--grace-period=0", "--force")

    def report(self, pod: Pod, is_ready: bool) -> None:
        status = {
            "phase": "Running",
            "podIP": pod.address,
            "podIPs": [{"ip": pod.address}],
            "conditions": [{"type": "Ready", "status": str(is_ready)}],
        }
        patch = json.dumps({"status": status})
        self.cluster.kubectl("patch", "pod", pod.name, "--subresource=status", "--patch", patch)
        pod.is_ready = is_ready

    def image(self, pod: Pod) -> Image:
        return self.images[pod.container["image"].split(":")[0]]

    def localise(self, text: str, pod: Pod) -> str:
        """Without a network of its own, a pod must not take every address or a fixed port."""
        text = re.sub(r"(?<![\d.])0\.0\.0\.0(?![\d./])", pod.address, text)
        # There is no cluster DNS, so the range of all pods stands for a Service's name.
        text = re.sub(r"(?<=--transfer-peer=)[\w.-]+", str(POD_RANGE), text)
        return re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: self.ports[port[0]], text)

    def values(self, kind: str, reference: Any) -> dict[str, str]:
        optional = f"--ignore-not-found={reference.get('optional', False)}"
        found = self.cluster.kubectl("get", kind, reference["name"], optional, "--output=json")
        data: dict[str, str] = json.loads(found or "{}").get("data", {})
        if kind == "secret":
            return {name: base64.b64decode(value).decode() for name, value in data.items()}
        return data

    def variables(self, pod: Pod) -> dict[str, str]:
        found = dict(self.image(pod).variables)
        for source in pod.container.get("envFrom", []):
            ((kind, reference),) = source.items()
            found |= self.values(kind.removesuffix("Ref").lower(), reference)
        fields = {"metadata.namespace": self.cluster.namespace, "status.podIP": pod.address}
        for variable in pod.container.get("env", []):
            match variable:
                case {"name": name, "value": value}:
                    found[name] = value
                case {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    found[name] = fields[path]
                case {"name": name, "valueFrom": {"secretKeyRef": reference}}:
                    found[name] = self.values("secret", reference)[reference["key"]]
                case _:
                    raise ServerError(f"the stand-in kubelet cannot set {variable}")
        if pod.manifest["spec"].get("automountServiceAccountToken", True):
            token = self.cluster.kubectl(
                "create", "token", pod.manifest["spec"]["serviceAccountName"]
            )
            found["KUBECONFIG"] = str(self.cluster.write_kubeconfig(pod.name, token.strip()))
        return found
