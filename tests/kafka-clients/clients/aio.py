"""aiokafka."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource
from aiokafka.errors import for_code

from .interface import FullClient, Place, Producer, Record, Stored, stored

Work = Callable[[Any], Awaitable[Any]]


def check(outcomes: list[dict[str, Any]]) -> dict[str, Any]:
    """Most admin calls return the broker's reply as it is, errors included."""
    (outcome,) = outcomes
    if outcome["error_code"]:
        raise for_code(outcome["error_code"])(outcome.get("error_message"))
    return outcome


class AioKafka(FullClient):
    name = "aiokafka"

    @contextmanager
    def started(self, kind: Any, **settings: Any) -> Iterator[Callable[[Work], Any]]:
        """Starts a client of this class, and gives a function that runs work with it."""
        if login := self.endpoint.login:
            settings |= {
                "security_protocol": "SASL_SSL",
                "ssl_context": ssl.create_default_context(cafile=login.ca),
                "sasl_mechanism": login.mechanism,
                "sasl_plain_username": login.user,
                "sasl_plain_password": login.password,
            }

        async def create() -> Any:
            return kind(bootstrap_servers=self.endpoint.brokers[0], **settings)

        with closing(asyncio.new_event_loop()) as loop:
            client = loop.run_until_complete(create())
            try:
                loop.run_until_complete(client.start())
                yield lambda work: loop.run_until_complete(work(client))
            finally:
                loop.run_until_complete(client.close() if kind is AIOKafkaAdminClient else client.stop())

    def using(self, kind: Any, work: Work, **settings: Any) -> Any:
        with self.started(kind, **settings) as run:
            return run(work)

    def admin(self, call: str, *arguments: Any) -> Any:
        return self.using(AIOKafkaAdminClient, lambda admin: getattr(admin, call)(*arguments))

    def version(self) -> str:
        return version(self.name)

    @contextmanager
    def producer(self, codec: str | None = None, idempotent: bool = False) -> Iterator[Producer]:
        sent: list[Any] = []

        async def send(topic: str, records: list[Record], producer: Any) -> None:
            for it in records:
                sent.append(await producer.send(topic, it.value.encode(), it.key.encode(), headers=it.header_bytes()))

        async def flush(_: Any) -> list[Place]:
            places = [Place(it.partition, it.offset) for it in await asyncio.gather(*sent)]
            sent.clear()
            return places

        with self.started(AIOKafkaProducer, compression_type=codec, enable_idempotence=idempotent) as run:
            yield Producer(lambda topic, records: run(partial(send, topic, records)), lambda: run(flush))

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        async def read(consumer: Any) -> list[Any]:
            consumer.subscribe([topic])
            messages = [await consumer.getone() for _ in range(count)]
            await consumer.commit()
            return messages

        messages = self.using(AIOKafkaConsumer, read, group_id=group, auto_offset_reset="earliest")
        return [stored(it.partition, it.offset, it.key, it.value, it.headers) for it in messages]

    def topics(self) -> dict[str, int]:
        return {topic["topic"]: len(topic["partitions"]) for topic in self.admin("describe_topics")}

    def brokers(self) -> list[str]:
        return [f"{broker['host']}:{broker['port']}" for broker in self.admin("describe_cluster")["brokers"]]

    def create_topic(self, topic: str, partitions: int, configs: dict[str, str]) -> None:
        new = NewTopic(topic, partitions, len(self.endpoint.brokers), topic_configs=configs)
        check(self.admin("create_topics", [new]).to_object()["topic_errors"])

    def grow_topic(self, topic: str, partitions: int) -> None:
        self.admin("create_partitions", {topic: NewPartitions(partitions)})

    def delete_topic(self, topic: str) -> None:
        check(self.admin("delete_topics", [topic]).to_object()["topic_error_codes"])

    def config(self, topic: str, name: str) -> str:
        (reply,) = self.admin("describe_configs", [ConfigResource("topic", topic)])
        entries = check(reply.to_object()["resources"])["config_entries"]
        return str(next(entry["config_value"] for entry in entries if entry["config_names"] == name))

    def set_config(self, topic: str, name: str, value: str) -> None:
        (reply,) = self.admin("alter_configs", [ConfigResource("topic", topic, {name: value})])
        check(reply.to_object()["resources"])

    def delete_records(self, topic: str, before: Place) -> None:
        self.admin("delete_records", {TopicPartition(topic, before.partition): RecordsToDelete(before.offset)})

    def groups(self) -> list[str]:
        return [group[0] for group in self.admin("list_consumer_groups")]

    def group_state(self, group: str) -> str:
        (reply,) = self.admin("describe_consumer_groups", [group])
        return str(check(reply.to_object()["groups"])["state"])

    def committed(self, group: str) -> list[Place]:
        offsets = self.admin("list_consumer_group_offsets", group)
        return [Place(where.partition, committed.offset) for where, committed in offsets.items()]

    def delete_group(self, group: str) -> bool:
        return False

    def start_transactions(self) -> None:
        self.using(AIOKafkaProducer, lambda producer: producer.begin_transaction(), transactional_id="once")
