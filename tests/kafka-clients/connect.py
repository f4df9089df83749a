"""Two workers of Kafka Connect copy a file through a topic, at their defaults, through a killed node and a restart."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from clients.kafka_java import Java
from cluster import PATIENCE, Cluster, Server, free_ports, separate_nodes, wait_until
from expectations import Setup, compact_and_expect_gaps, expect

WORKERS = 2
LINES = 200
STORES = ("config", "offset", "status")


class Workers:
    """A Connect cluster, which keeps all its state in three compacted topics that it creates."""

    def __init__(self, cluster: Cluster, name: str, folder: Path) -> None:
        first = free_ports(WORKERS)
        self.ports = range(first, first + WORKERS)
        self.servers: list[Server] = []
        for port in self.ports:
            settings = {
                "bootstrap.servers": ",".join(cluster.brokers),
                "listeners": f"http://127.0.0.1:{port}",
                # These have no defaults.
                "group.id": name,
                "key.converter": "org.apache.kafka.connect.json.JsonConverter",
                "value.converter": "org.apache.kafka.connect.json.JsonConverter",
                **{f"{store}.storage.topic": f"{name}-{store}" for store in STORES},
                # Spares each start a scan of every jar.
                "plugin.discovery": "service_load",
            }
            file = folder / f"worker-{port}.properties"
            file.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            main = "org.apache.kafka.connect.cli.ConnectDistributed"
            self.servers.append(Server([*Java.jvm(), main, file], dict(os.environ), file.with_suffix(".log")))

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as started:
            for server in self.servers:
                server.start()
                started.callback(server.stop)
            wait_until("the workers are ready", lambda: all(self.call("GET", "/health", port=it) for it in self.ports))
            yield

    def call(self, method: str, path: str, body: object = None, port: int | None = None) -> Any:
        """`None` for a failure, which is usual while a worker starts or rebalances."""
        for server in self.servers:
            server.check_alive()
        connection = HTTPConnection("127.0.0.1", port or self.ports[0], timeout=PATIENCE)
        try:
            connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            return json.loads(reply.read() or "{}") if reply.status < 300 else None
        except ConnectionError:
            return None
        finally:
            connection.close()

    def change(self, method: str, path: str, body: object = None) -> None:
        wait_until(f"{method} {path} succeeds", lambda: self.call(method, path, body) is not None)

    def wait_for_tasks(self, connector: str, *states: str) -> None:
        def has_states() -> bool:
            status = self.call("GET", f"/connectors/{connector}/status")
            expect("the failed tasks", [it for it in (status or {}).get("tasks", []) if it["state"] == "FAILED"], [])
            return status is not None and tuple(it["state"] for it in status["tasks"]) == states

        wait_until(f"the tasks of {connector} are {states}", has_states)


def connect(setup: Setup[Java]) -> None:
    name, source, sink = setup.name, setup.folder / "source.txt", setup.folder / "sink.txt"
    reader = {"connector.class": "FileStreamSource", "file": str(source), "topic": name}
    writer = {"connector.class": "FileStreamSink", "file": str(sink), "topics": name}
    sent: list[str] = []

    def append(turn: str) -> list[str]:
        # ASCII, since the file source stores a count of characters and then skips as many bytes.
        lines = [f"{turn} {n}" for n in range(LINES)]
        with source.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)
        sent.extend(lines)
        return lines

    def copied() -> list[str]:
        return sink.read_text().splitlines()

    def wait_for_copy() -> None:
        """Connect's producers are not idempotent, so a killed node may make them repeat a line."""
        wait_until("the last line is copied", lambda: sent[-1] in copied())
        expect("the first copy of each line", list(dict.fromkeys(copied())), sent)

    sink.touch()
    with separate_nodes(setup.dev.binary, setup.folder, 3) as (cluster, nodes):
        cluster.create_topic(name, 1)
        workers = Workers(cluster, name, setup.folder)
        with workers.running():
            append("first")
            workers.change("PUT", "/connectors/source/config", reader)
            workers.change("PUT", "/connectors/sink/config", writer)
            workers.change("PUT", "/connectors/deleted/config", writer | {"file": str(sink.with_stem("deleted"))})
            wait_for_copy()
            workers.change("DELETE", "/connectors/deleted")
            # A task that stops stores its offset, so the next one supersedes it.
            workers.change("PUT", "/connectors/source/stop")
            workers.wait_for_tasks("source")
            workers.change("PUT", "/connectors/source/resume")
            workers.wait_for_tasks("source", "RUNNING")

            coordinator = nodes[Java(cluster.endpoint()).call("coordinator", group=name) - 1]
            append("before")
            coordinator.kill()
            # Whatever the producer repeats comes before the last of these.
            for turn in ("after", "settled"):
                append(turn)
                wait_for_copy()

        for store in STORES:
            compact_and_expect_gaps(cluster, f"{name}-{store}")
        coordinator.start()
        expected = copied() + append("restarted")
        with workers.running():
            wait_for_copy()
            expect("the connectors", sorted(workers.call("GET", "/connectors")), ["sink", "source"])
            for connector in ("source", "sink"):
                workers.wait_for_tasks(connector, "RUNNING")
        expect("the lines, of which the restart must repeat none", copied(), expected)
