"""KafkaJS. Each call is one run of kafkajs.cjs."""

import json
import subprocess
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .interface import TIMEOUT, FullClient, Place, Record, Stored


class KafkaJs(FullClient):
    name = "kafkajs"
    # The others are in packages of third parties.
    codecs = ("gzip",)

    def call(self, name: str, **arguments: Any) -> Any:
        request = json.dumps({"endpoint": asdict(self.endpoint), "name": name, "arguments": arguments})
        script = Path(__file__).with_suffix(".cjs")
        try:
            done = subprocess.run(
                ["node", script], input=request, capture_output=True, encoding="utf-8", timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired as late:
            raise TimeoutError(late.stderr) from None
        if done.returncode:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    def version(self) -> str:
        return str(self.call("version"))

    def produce(self, topic: str, records: list[Record], codec: str | None = None) -> None:
        messages = [{"key": it.key, "value": it.value, "headers": dict(it.headers)} for it in records]
        self.call("produce", topic=topic, messages=messages, gzip=codec == "gzip")

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        return [
            Stored(Place(partition, offset), Record(key, value, tuple((name, text) for name, text in headers)))
            for partition, offset, key, value, headers in self.call("consume", topic=topic, group=group, count=count)
        ]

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
        return str(dict(self.call("configs", topic=topic))[name])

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
