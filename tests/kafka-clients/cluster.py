"""The clusters that the clients talk to, and the native command line as a second witness."""

import json
import os
import random
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clients.interface import Endpoint, Login, Place, Record, Stored

PATIENCE = 60.0
# Below those that the kernel gives to connections.
PORTS = range(15_000, 19_000)
USER = "alice"
STREAM = "shop"


@dataclass
class Cluster:
    binary: Path
    brokers: list[str]
    environment: dict[str, str] = field(repr=False)
    # What the native names of the Kafka clients' topics start with.
    prefix: str = ""
    ca: Path | None = None
    password: str = field(default="", repr=False)

    def endpoint(self, mechanism: str | None = None, password: str | None = None, user: str = USER) -> Endpoint:
        login = Login(mechanism, user, password or self.password, str(self.ca)) if mechanism else None
        return Endpoint(self.brokers, login)

    def root_endpoint(self) -> Endpoint:
        return self.endpoint("PLAIN", self.environment["CORELOG_PASSWORD"], "root")

    def run(self, *words: str, stdin: str = "") -> str:
        done = subprocess.run(
            [self.binary, *words], input=stdin, env=self.environment, capture_output=True, encoding="utf-8"
        )
        if done.returncode:
            raise RuntimeError(f"corelog {' '.join(words)}: {done.stderr.strip()}")
        return done.stdout

    def is_whole(self) -> bool:
        """Whether every node is alive, and every partition has its leader and all its replicas."""
        try:
            status = json.loads(self.run("cluster", "status", "--json", "--timeout=2s"))
        except RuntimeError:
            return False
        alive = sum(bool(node["alive"]) for node in status["nodes"])
        return alive == len(self.brokers) and not status["leaderless"] and not status["under_replicated"]

    def describe(self, kind: str, name: str) -> Any:
        return json.loads(self.run(kind, "describe", self.prefix + name, "--json"))

    def create_topic(self, name: str, partitions: int) -> None:
        self.run("topic", "create", self.prefix + name, f"--partitions={partitions}")

    def compact(self, topic: str) -> None:
        """Runs a pass, and waits for its end."""
        self.run("topic", "compact", self.prefix + topic)

    def keys(self, topic: str) -> list[str]:
        """The key of each record, which must be text, though the values need not."""
        lines = self.run("consume", self.prefix + topic, "--until-end", "--json").splitlines()
        return [json.loads(line)["key"] for line in lines]

    def read(self, topic: str) -> list[Stored]:
        lines = self.run("consume", self.prefix + topic, "--until-end", "--json").splitlines()
        return [
            Stored(
                Place(it["partition"], it["offset"]),
                Record(it["key"], it["value"], tuple((header["key"], header["value"]) for header in it["headers"])),
            )
            for it in map(json.loads, lines)
        ]


def wait_until(what: str, done: Callable[[], bool]) -> None:
    deadline, pause = time.monotonic() + PATIENCE, 0.1
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(pause)
        pause = min(1.5 * pause, 1)


def free_ports(count: int) -> int:
    """The first of so many free loopback ports in a row."""
    for first in random.sample(PORTS, 100):
        with ExitStack() as sockets:
            try:
                for port in range(first, first + count):
                    sockets.enter_context(socket.socket()).bind(("127.0.0.1", port))
            except OSError:
                continue
        return first
    raise RuntimeError(f"no {count} ports in a row are free in {PORTS}")


def environment(**settings: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("CORELOG_")}
    return inherited | {f"CORELOG_{name.upper()}": value for name, value in settings.items()}


@dataclass
class Server:
    """A process of `corelog dev`, `corelog serve` or a Connect worker, which can be started again."""

    command: list[str | Path]
    variables: dict[str, str] = field(repr=False)
    log: Path
    process: subprocess.Popen[bytes] = field(init=False)

    def start(self) -> None:
        with self.log.open("a") as output:
            self.process = subprocess.Popen(
                self.command, env=self.variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the process of {self.log.name} has ended: {self.log.read_text()[-4000:]}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.kill()


@contextmanager
def running(cluster: Cluster, *servers: Server) -> Iterator[None]:
    def check_alive() -> None:
        for server in servers:
            server.check_alive()

    def is_ready() -> bool:
        check_alive()
        return cluster.is_whole()

    with ExitStack() as started:
        for server in servers:
            server.start()
            started.callback(server.stop)
        wait_until("the cluster is ready", is_ready)
        yield
        check_alive()


@contextmanager
def dev(binary: Path, folder: Path) -> Iterator[Cluster]:
    """Three nodes of `corelog dev`."""
    port = free_ports(24)
    brokers = [f"127.0.0.1:{port + 10 * node + 3}" for node in range(3)]
    cluster = Cluster(binary, brokers, environment(server=f"127.0.0.1:{port}"))
    words = ["dev", f"--port={port}", f"--data-dir={folder}/dev"]
    with running(cluster, Server([binary, *words], environment(), folder / "dev.log")):
        yield cluster


def serve(data: Path, port: int) -> list[str]:
    """The words for a node with its client, peer and Kafka ports from `port` on."""
    words = ["serve", f"--data-dir={data}", "--shards=2", "--no-pin", "--admin-listen=off"]
    listeners = ("listen", "peer-listen", "kafka-listen")
    return words + [f"--{listener}=127.0.0.1:{port + n}" for n, listener in enumerate(listeners)]


@contextmanager
def separate_nodes(binary: Path, folder: Path, count: int) -> Iterator[tuple[Cluster, list[Server]]]:
    """Nodes that can be killed one by one."""
    first = free_ports(3 * count)
    ports = {node: first + 3 * (node - 1) for node in range(1, count + 1)}
    bootstrap = ",".join(f"{node}=127.0.0.1:{port + 1}" for node, port in ports.items())
    servers = [
        Server(
            [binary, *serve(folder / f"node-{node}", port), f"--node-id={node}", f"--bootstrap={bootstrap}"],
            environment(),
            folder / f"node-{node}.log",
        )
        for node, port in ports.items()
    ]
    native = environment(server=",".join(f"127.0.0.1:{port}" for port in ports.values()))
    cluster = Cluster(binary, [f"127.0.0.1:{port + 2}" for port in ports.values()], native)
    with running(cluster, *servers):
        yield cluster, servers


@contextmanager
def secured(binary: Path, folder: Path) -> Iterator[Cluster]:
    """One node with TLS and logins, and a user who may produce and consume in one stream."""
    port, certificates, root_password = free_ports(3), folder / "certificates", secrets.token_urlsafe()
    ca, key, certificate = (certificates / name for name in ("ca.crt", "node.key", "node.crt"))
    Cluster(binary, [], environment()).run("cert", "ca", f"--dir={certificates}")
    Cluster(binary, [], environment()).run(
        "cert", "node", "node", "--host=localhost,127.0.0.1", f"--dir={certificates}"
    )

    as_root = environment(server=f"127.0.0.1:{port}", tls_ca=str(ca), user="root", password=root_password)
    cluster = Cluster(binary, [f"localhost:{port + 2}"], as_root, f"{STREAM}/", ca, secrets.token_urlsafe())
    words = [*serve(folder / "secured", port), f"--kafka-advertise={cluster.brokers[0]}"]
    words += [f"--tls-ca={ca}", f"--tls-key={key}", f"--tls-cert={certificate}"]
    variables = environment(root_password=root_password, cluster_secret=secrets.token_urlsafe())
    with running(cluster, Server([binary, *words], variables, folder / "secured.log")):
        cluster.run("stream", "create", STREAM)
        cluster.run("user", "create", USER, f"--stream={STREAM}", stdin=cluster.password + "\n")
        cluster.run("user", "grant", USER, "produce,consume", f"--stream={STREAM}")
        yield cluster
