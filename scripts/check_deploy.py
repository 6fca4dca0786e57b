#!/usr/bin/env python3
"""Applies deploy/kubernetes to a private API server, and runs its pods as local processes.

Needs Linux, and on PATH: etcd, kube-apiserver, kube-controller-manager, kubectl, openssl and
vllm-router. No existing cluster is touched.
"""

import argparse
import contextlib
import json
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

import harness
from cluster.control_plane import Cluster, control_plane, wait_for
from cluster.kubelet import Image, Kubelet, Pod
from servers import Server, ServerError

ROOT = Path(__file__).resolve().parents[1]
MANIFESTS = ROOT / "deploy/kubernetes"
NAMESPACE = "tokenmill"
PROGRAMS = (
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kubectl",
    "openssl",
    "vllm-router",
)
APPLY = ("apply", "--validate=strict", "--warnings-as-errors")
CLIENTS = 4


def overlay(folder: Path, variant: str, model: str) -> Path:
    """The variant with another model, changed as a user would change it."""
    path = folder / variant
    path.mkdir()
    settings = {"name": "settings", "behavior": "merge", "literals": [f"TOKENMILL_MODEL={model}"]}
    kustomization = {
        "namespace": NAMESPACE,
        "resources": [os.path.relpath(MANIFESTS / variant, path)],
        "configMapGenerator": [settings],
    }
    (path / "kustomization.yaml").write_text(json.dumps(kustomization))
    return path


def running(kubelet: Kubelet, deployment: str) -> list[Pod]:
    pods = kubelet.pods.values()
    return [pod for pod in pods if pod.name.startswith(deployment) and not pod.deleted.is_set()]


def servers(kubelet: Kubelet, deployment: str) -> list[Server]:
    return [pod.server for pod in running(kubelet, deployment) if pod.server]


def settle(kubelet: Kubelet) -> Server:
    """Waits until every rollout has ended and the router has exactly the workers that are left."""

    def is_settled() -> bool:
        kubelet.sync()
        wanted = 0
        for deployment in kubelet.cluster.get("deployments")["items"]:
            count, status = deployment["spec"]["replicas"], deployment["status"]
            counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
            is_seen = status.get("observedGeneration") == deployment["metadata"]["generation"]
            if not is_seen or counts != {count}:
                return False
            wanted += count
        return sum(pod.exit_status is None for pod in kubelet.pods.values()) == wanted

    wait_for("the rollout", is_settled)
    (router,) = servers(kubelet, "router")
    workers = {server.url for name in ("worker", "prefill") for server in servers(kubelet, name)}
    wait_for("the router to find the workers", lambda: discovered(router) == workers)
    return router


def discovered(router: Server) -> set[str]:
    return set(json.loads(router.get("/list_workers"))["urls"])


def completion(prompt: str) -> dict[str, object]:
    return {"model": "default", "prompt": prompt, "max_tokens": 32, "ignore_eos": True, "seed": 1}


@contextlib.contextmanager
def load(router: Server) -> Iterator[list[bool]]:
    """Streams requests while the block runs, and records whether each came whole."""
    outcomes: list[bool] = []
    done = threading.Event()

    def client() -> None:
        while not done.wait(0.05):
            body = {**completion(f"{len(outcomes)} is a number"), "stream": True}
            try:
                with router.open("/v1/completions", body) as reply:
                    events = reply.read()
                outcomes.append(b'"finish_reason":"length"' in events and b"[DONE]" in events)
            except (ServerError, OSError, HTTPException):
                outcomes.append(False)

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(client) for _ in range(CLIENTS)]
        try:
            yield outcomes
        finally:
            done.set()
    for ended in clients:
        ended.result()


def check_access(cluster: Cluster, table: harness.Table) -> None:
    account = f"--as=system:serviceaccount:{NAMESPACE}:router"
    asked = ["watch pods", "delete pods", "get secrets", "list pods --namespace=default"]
    allowed = [act for act in asked if cluster.attempt("auth", "can-i", account, *act.split())[0]]
    table.check(
        "The router's rights", ", ".join(allowed), target=asked[0], met=allowed == asked[:1]
    )


def check_change(kubelet: Kubelet, table: harness.Table, command: str) -> None:
    with load(settle(kubelet)) as outcomes:
        kubelet.cluster.kubectl(*command.split())
        settle(kubelet)
    result = f"{outcomes.count(False)} of {len(outcomes)} streams lost"
    table.check(f"`{command}`", result, target="none", met=set(outcomes) == {True})


def check_exits(kubelet: Kubelet, table: harness.Table) -> None:
    statuses = [pod.exit_status for pod in kubelet.pods.values() if pod.deleted.is_set()]
    result = f"{statuses.count(0)} of {len(statuses)} ended with status 0"
    table.check("Deleted pods", result, target="all", met=set(statuses) == {0})


def check_base(kubelet: Kubelet, table: harness.Table) -> None:
    router = settle(kubelet)
    count = len(discovered(router))
    table.check("Discovery", f"{count} workers", target="2", met=count == 2)
    check_change(kubelet, table, "rollout restart deployment/worker")
    check_change(kubelet, table, "scale deployment/worker --replicas=3")
    check_change(kubelet, table, "scale deployment/worker --replicas=1")


def check_disaggregated(kubelet: Kubelet, table: harness.Table) -> None:
    key = f"--from-literal=key={secrets.token_hex(32)}"
    kubelet.cluster.kubectl("create", "secret", "generic", "transfer", key)
    router = settle(kubelet)
    body = completion("The mill stands by the river, and its wheel turns all day. " * 4)
    reply = router.post("/v1/completions", body)
    prompt = reply["usage"]["prompt_tokens"]
    decoders = servers(kubelet, "worker")
    cached = sum(server.counter("tokenmill_cached_tokens_total") for server in decoders)
    result = f"decode computed {prompt - cached:.0f} of {prompt} prompt tokens"
    table.check("Disaggregation", result, target="1", met=prompt - cached == 1)
    local = servers(kubelet, "prefill")[0].post("/v1/completions", body)
    is_equal = reply["choices"][0]["text"] == local["choices"][0]["text"]
    table.check(
        "Against a local reply", "equal" if is_equal else "differs", target="equal", met=is_equal
    )
    check_change(kubelet, table, "rollout restart deployment/prefill deployment/worker")


def check(folder: Path, binary: Path, model: str) -> harness.Table:
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        raise FileNotFoundError(f"not on PATH: {', '.join(missing)}; see docs/scaling.md")
    images = {
        "tokenmill": Image(binary, {"HOME": str(Path.home()), "HF_HUB_OFFLINE": "1"}),
        "vllm-router": Image(Path("vllm-router"), {}),
    }
    variants: dict[str, Callable[[Kubelet, harness.Table], None]] = {
        "base": check_base,
        "disaggregated": check_disaggregated,
    }
    with (
        control_plane(folder, NAMESPACE) as cluster,
        contextlib.closing(Kubelet(cluster, images)) as kubelet,
    ):
        print("Kubernetes", json.loads(cluster.kubectl("get", "--raw=/version"))["gitVersion"])
        table = harness.Table("Check", "Result")
        for variant, check_variant in variants.items():
            applied = cluster.kubectl(*APPLY, "--kustomize", overlay(folder, variant, model))
            table.row(f"`{variant}`", f"{len(applied.splitlines())} objects accepted")
            check_variant(kubelet, table)
        check_exits(kubelet, table)
        check_access(cluster, table)
        return table


def main() -> harness.Table:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=harness.binary, default=str(harness.RELEASE_BINARY))
    parser.add_argument(
        "--model",
        default=str(ROOT / "tests/fixtures/llama/model.gguf"),
        help="an absolute path, or a repository that is already downloaded",
    )
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(mode=0o700)
        return check(options.keep.resolve(), options.binary, options.model)
    with tempfile.TemporaryDirectory() as folder:
        return check(Path(folder).resolve(), options.binary, options.model)


if __name__ == "__main__":
    harness.run(main)
