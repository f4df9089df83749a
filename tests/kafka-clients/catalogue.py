"""Which checks there are, and which clients each is for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import checks
import tools.access
import tools.records
import tools.topics
from clients.aio import AioKafka
from clients.confluent import Confluent, ConfluentKip848
from clients.franz_go import FranzGo
from clients.interface import Client
from clients.kafka_java import Java, JavaKip848
from clients.kafka_python import KafkaPython
from clients.kafkajs import KafkaJs
from clients.kcat import Kcat
from compacted import compacted
from connect import connect
from damage import damage
from expectations import Setup
from outage import outage
from restarts import restarts
from streams import streams
from word_count import word_count

Kinds = Sequence[type[Client]]

LIBRARIES: Kinds = [Java, FranzGo, Confluent, KafkaPython, AioKafka, KafkaJs]
PROGRAMS: Kinds = [*LIBRARIES, Kcat]
# They differ from their namesakes only as members of a group.
KIP_848: Kinds = [JavaKip848, ConfluentKip848]
CLIENTS: Kinds = [*PROGRAMS, *KIP_848]


class Check(NamedTuple):
    run: Callable[[Setup[Any]], None]
    clients: Kinds
    # Those of them that `--short` takes.
    short: Kinds


# The slowest come first, so that the others run beside them.
CHECKS = {
    "restarts": Check(restarts, [Java, JavaKip848, FranzGo], [JavaKip848, FranzGo]),
    "connect": Check(connect, [Java], [Java]),
    "word-count": Check(word_count, [Java], [Java]),
    "outage": Check(outage, [Java, JavaKip848], [Java, JavaKip848]),
    "streams": Check(streams, [Java], [Java]),
    "topic-tools": Check(tools.topics.check, [Java], [Java]),
    "record-tools": Check(tools.records.check, [Java], [Java]),
    "access-tools": Check(tools.access.check, [Java], [Java]),
    "codecs": Check(checks.codecs, PROGRAMS, [FranzGo]),
    "resume": Check(checks.resume, CLIENTS, [Java, Kcat, ConfluentKip848]),
    "compacted": Check(compacted, PROGRAMS, [Confluent]),
    "admin": Check(checks.admin, [*LIBRARIES, *KIP_848], [Java, FranzGo, KafkaPython]),
    "expired-offset": Check(checks.expired_offset, CLIENTS, [KafkaJs]),
    "expired-offset-latest": Check(checks.expired_offset_latest, [KafkaJs], []),
    # franz-go refuses a topic whose id has changed, whatever the broker.
    "recreated-topic": Check(
        checks.recreated_topic, [kind for kind in LIBRARIES if kind is not FranzGo], [Confluent, AioKafka, KafkaJs]
    ),
    "missing-topic": Check(checks.missing_topic, CLIENTS, [AioKafka]),
    "sasl-plain": Check(partial(checks.sasl, mechanism="PLAIN"), CLIENTS, [ConfluentKip848]),
    "sasl-scram-256": Check(partial(checks.sasl, mechanism="SCRAM-SHA-256"), PROGRAMS, [FranzGo]),
    "sasl-scram-512": Check(partial(checks.sasl, mechanism="SCRAM-SHA-512"), PROGRAMS, [AioKafka]),
    "damage": Check(damage, [Java, JavaKip848], []),
    "odd-commit": Check(checks.odd_commit, [Java], [Java]),
    "metadata": Check(checks.metadata, PROGRAMS, [Kcat]),
    "refusals": Check(checks.refusals, LIBRARIES, [Confluent]),
}
