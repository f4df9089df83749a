"""kafka-python."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from .interface import TIMEOUT, FullClient, Place, Producer, Record, Stored, stored


class KafkaPython(FullClient):
    name = "kafka-python"
    # It retries a refused login for 30 s.
    login_patience = 45.0

    def settings(self) -> dict[str, Any]:
        plain = {"bootstrap_servers": self.endpoint.brokers[0]}
        if not (login := self.endpoint.login):
            return plain
        return plain | {
            "security_protocol": "SASL_SSL",
            "ssl_cafile": login.ca,
            "sasl_mechanism": login.mechanism,
            "sasl_plain_username": login.user,
            "sasl_plain_password": login.password,
        }

    def version(self) -> str:
        return version(self.name)

    @contextmanager
    def producer(self, codec: str | None = None, idempotent: bool = False) -> Iterator[Producer]:
        sent: list[Any] = []

        def send(topic: str, records: list[Record]) -> None:
            sent.extend(producer.send(topic, it.value.encode(), it.key.encode(), it.header_bytes()) for it in records)

        def flush() -> list[Place]:
            places = [Place(it.partition, it.offset) for it in (future.get(TIMEOUT) for future in sent)]
            sent.clear()
            return places

        idempotence = {"enable_idempotence": True} if idempotent else {}
        with closing(KafkaProducer(**self.settings(), **idempotence, compression_type=codec)) as producer:
            yield Producer(send, flush)

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        records: list[Stored] = []
        with closing(KafkaConsumer(topic, **self.settings(), group_id=group, auto_offset_reset="earliest")) as consumer:
            while len(records) < count:
                it = next(consumer)
                records.append(stored(it.partition, it.offset, it.key, it.value, it.headers))
            consumer.commit()
        return records

    def admin(self, call: str, *arguments: Any) -> Any:
        with closing(KafkaAdminClient(**self.settings())) as admin:
            return getattr(admin, call)(*arguments)

    def topics(self) -> dict[str, int]:
        return {topic["name"]: len(topic["partitions"]) for topic in self.admin("describe_topics")}

    def brokers(self) -> list[str]:
        return [f"{broker['host']}:{broker['port']}" for broker in self.admin("describe_cluster")["brokers"]]

    def create_topic(self, topic: str, partitions: int, configs: dict[str, str]) -> None:
        self.admin("create_topics", {topic: {"num_partitions": partitions, "configs": configs}})

    def grow_topic(self, topic: str, partitions: int) -> None:
        self.admin("create_partitions", {topic: partitions})

    def delete_topic(self, topic: str) -> None:
        self.admin("delete_topics", [topic])

    def config(self, topic: str, name: str) -> str:
        return str(self.admin("describe_configs", [ConfigResource("topic", topic)])["topic"][topic][name]["value"])

    def set_config(self, topic: str, name: str, value: str) -> None:
        self.admin("alter_configs", [ConfigResource("topic", topic, {name: value})])

    def delete_records(self, topic: str, before: Place) -> None:
        self.admin("delete_records", {TopicPartition(topic, before.partition): before.offset})

    def groups(self) -> list[str]:
        return [group["group_id"] for group in self.admin("list_groups")]

    def group_state(self, group: str) -> str:
        return str(self.admin("describe_groups", [group])[group]["group_state"])

    def committed(self, group: str) -> list[Place]:
        offsets = self.admin("list_group_offsets", {group: None})[group]
        return [Place(where.partition, committed.offset) for where, committed in offsets.items()]

    def delete_group(self, group: str) -> bool:
        if (outcome := self.admin("delete_groups", [group])[group]) != "OK":
            raise RuntimeError(outcome)
        return True

    def start_transactions(self) -> None:
        with closing(KafkaProducer(**self.settings(), transactional_id="once")) as producer:
            producer.init_transactions()
