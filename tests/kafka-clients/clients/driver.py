"""A client in another language, behind a program that drives it.

The driver reads one request a line, `{"endpoint", "name", "arguments"}`, and answers each with a line, `{"result"}` or
`{"error"}`. It has one open producer at most, logs to standard error, and ends with its input.
"""

import json
import subprocess
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any

from .interface import FullClient, Place, Producer, Record, Stored


@cache
def process(command: tuple[str, ...]) -> subprocess.Popen[str]:
    """All clients of a check share one, because a JVM is slow to start."""
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")


def stored(rows: list[Any]) -> list[Stored]:
    return [
        Stored(Place(partition, offset), Record(key, value, tuple((name, text) for name, text in headers)))
        for partition, offset, key, value, headers in rows
    ]


class DrivenClient(FullClient):
    @abstractmethod
    def command(self) -> tuple[str, ...]: ...

    def call(self, name: str, **arguments: Any) -> Any:
        driver = process(self.command())
        assert driver.stdin and driver.stdout
        request = {"endpoint": asdict(self.endpoint), "name": name, "arguments": arguments}
        print(json.dumps(request), file=driver.stdin, flush=True)
        if not (line := driver.stdout.readline()):
            raise RuntimeError(f"the driver ended during {name}, with status {driver.wait()}")
        reply = json.loads(line)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply.get("result")

    def version(self) -> str:
        return str(self.call("version"))

    @contextmanager
    def producer(self, codec: str | None = None, idempotent: bool = False) -> Iterator[Producer]:
        def send(topic: str, records: list[Record]) -> None:
            self.call("send", topic=topic, records=[record._asdict() for record in records])

        def flush() -> list[Place] | None:
            places = self.call("flush")
            return None if places is None else [Place(*place) for place in places]

        self.call("openProducer", codec=codec, idempotent=idempotent)
        yield Producer(send, flush)
        self.call("closeProducer")

    def topics(self) -> dict[str, int]:
        return dict(self.call("topics"))

    def brokers(self) -> list[str]:
        return list(self.call("brokers"))

    def create_topic(self, topic: str, partitions: int, configs: dict[str, str]) -> None:
        self.call("createTopic", topic=topic, count=partitions, configs=configs)

    def grow_topic(self, topic: str, partitions: int) -> None:
        self.call("growTopic", topic=topic, count=partitions)

    def delete_topic(self, topic: str) -> None:
        self.call("deleteTopic", topic=topic)

    def config(self, topic: str, name: str) -> str:
        return str(self.call("configs", topic=topic)[name])

    def set_config(self, topic: str, name: str, value: str) -> None:
        self.call("setConfigs", topic=topic, configs={name: value})

    def delete_records(self, topic: str, before: Place) -> None:
        self.call("deleteRecords", topic=topic, partition=before.partition, offset=before.offset)

    def groups(self) -> list[str]:
        return list(self.call("groups"))

    def group_state(self, group: str) -> str:
        return str(self.call("groupState", group=group))

    def committed(self, group: str) -> list[Place]:
        return [Place(*place) for place in self.call("committed", group=group)]

    def delete_group(self, group: str) -> bool:
        self.call("deleteGroup", group=group)
        return True

    def start_transactions(self) -> None:
        self.call("startTransactions")


class ConcurrentClient(DrivenClient):
    """Its driver can consume in the background while it produces."""

    group_protocol = "classic"

    def start_consuming(self, topic: str, group: str) -> None:
        self.call("startConsuming", topic=topic, group=group, protocol=self.group_protocol)

    def finish_consuming(self, count: int) -> list[Stored]:
        """Waits until `count` different records have come, commits and leaves. Returns all that came, in order."""
        return stored(self.call("finishConsuming", count=count))

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        self.start_consuming(topic, group)
        return self.finish_consuming(count)
