"""confluent-kafka, on its own librdkafka."""

import itertools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from .interface import TIMEOUT, Endpoint, FullClient, Place, Producer, Record, Stored, stored


def settings(endpoint: Endpoint) -> dict[str, Any]:
    """In librdkafka's words."""
    plain = {"bootstrap.servers": endpoint.brokers[0]}
    if not (login := endpoint.login):
        return plain
    return plain | {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": login.ca,
        "sasl.mechanism": login.mechanism,
        "sasl.username": login.user,
        "sasl.password": login.password,
    }


def only(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result(TIMEOUT)


class Confluent(FullClient):
    name = "confluent-kafka"
    group_settings: dict[str, str] = {}

    def version(self) -> str:
        return f"{confluent_kafka.version()}, librdkafka {confluent_kafka.libversion()[0]}"

    @contextmanager
    def producer(self, codec: str | None = None, idempotent: bool = False) -> Iterator[Producer]:
        errors: list[Any] = []
        places: dict[int, Place] = {}
        indexes = itertools.count()

        def delivered(index: int, error: Any, message: Any) -> None:
            if error:
                errors.append(error)
            places[index] = Place(message.partition(), message.offset())

        def send(topic: str, records: list[Record]) -> None:
            for record in records:
                headers: Any = record.header_bytes()
                done = partial(delivered, next(indexes))
                producer.produce(topic, record.value.encode(), record.key.encode(), headers=headers, on_delivery=done)

        def flush() -> list[Place]:
            while producer.flush(0.1) and not errors:
                pass
            if errors:
                raise KafkaException(errors[0])
            return [places.pop(index) for index in sorted(places)]

        own: dict[str, Any] = {"error_cb": errors.append}
        own |= {"compression.type": codec} if codec else {}
        own |= {"enable.idempotence": True} if idempotent else {}
        producer = confluent_kafka.Producer(settings(self.endpoint) | own)
        yield Producer(send, flush)

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        own = {"group.id": group, "auto.offset.reset": "earliest"} | self.group_settings
        records: list[Stored] = []
        with closing(Consumer(settings(self.endpoint) | own)) as consumer:
            consumer.subscribe([topic])
            while len(records) < count:
                it: Any = consumer.poll(0.1)
                if it is None:
                    continue
                if it.error():
                    raise KafkaException(it.error())
                records.append(stored(it.partition(), it.offset(), it.key(), it.value(), it.headers()))
            consumer.commit(asynchronous=False)
        return records

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(settings(self.endpoint))

    def topics(self) -> dict[str, int]:
        return {name: len(it.partitions) for name, it in self.admin.list_topics(timeout=TIMEOUT).topics.items()}

    def brokers(self) -> list[str]:
        return [f"{node.host}:{node.port}" for node in self.admin.describe_cluster().result(TIMEOUT).nodes]

    def create_topic(self, topic: str, partitions: int, configs: dict[str, str]) -> None:
        only(self.admin.create_topics([NewTopic(topic, partitions, config=configs)]))

    def grow_topic(self, topic: str, partitions: int) -> None:
        only(self.admin.create_partitions([NewPartitions(topic, partitions)]))

    def delete_topic(self, topic: str) -> None:
        only(self.admin.delete_topics([topic]))

    def config(self, topic: str, name: str) -> str:
        return str(only(self.admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))[name].value)

    def set_config(self, topic: str, name: str, value: str) -> None:
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        only(self.admin.incremental_alter_configs([resource]))

    def delete_records(self, topic: str, before: Place) -> None:
        only(self.admin.delete_records([TopicPartition(topic, *before)]))

    def groups(self) -> list[str]:
        listing = self.admin.list_consumer_groups().result(TIMEOUT)
        if listing.errors:
            raise listing.errors[0]
        return [group.group_id for group in listing.valid]

    def group_state(self, group: str) -> str:
        return str(only(self.admin.describe_consumer_groups([group])).state.name).capitalize()

    def committed(self, group: str) -> list[Place]:
        answer = only(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
        return [Place(it.partition, it.offset) for it in answer.topic_partitions]

    def delete_group(self, group: str) -> bool:
        only(self.admin.delete_consumer_groups([group]))
        return True

    def start_transactions(self) -> None:
        confluent_kafka.Producer(settings(self.endpoint) | {"transactional.id": "once"}).init_transactions(TIMEOUT)


class ConfluentKip848(Confluent):
    """The same, in groups of the newer protocol."""

    name = "confluent-kafka-848"
    group_settings = {"group.protocol": "consumer"}
