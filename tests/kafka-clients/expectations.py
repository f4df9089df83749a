"""What a check is given, and how it judges."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Generic, TypeVar

from clients.interface import AT_ONCE, Client, Place, Record, Stored
from cluster import Cluster

PARTITIONS = 3

Kind = TypeVar("Kind", bound=Client)


@dataclass
class Setup(Generic[Kind]):
    """Checks share the two clusters, so each names its topics, groups and users after `name`, which is its own."""

    kind: type[Kind]
    name: str
    folder: Path
    dev: Cluster
    secured: Cluster

    def client(self) -> Kind:
        return self.kind(self.dev.endpoint())


def expect(what: str, found: object, expected: object) -> None:
    if found == expected:
        return
    if isinstance(found, list) and isinstance(expected, list) and len(expected) > PARTITIONS:
        first = next((pair for pair in zip(found, expected, strict=False) if pair[0] != pair[1]), None)
        raise AssertionError(f"{what}: found {len(found)} of {len(expected)}; the first that differ: {first}")
    raise AssertionError(f"{what}: found {found}, expected {expected}")


def expect_refusal(what: str, call: Callable[[], object], pattern: str, within: float = AT_ONCE) -> None:
    """kafka-python and aiokafka name the cause of a failed login only in their logs, so those count too."""
    logging.getLogger().addHandler(log := BufferingHandler(10_000))
    began = time.monotonic()
    try:
        call()
    except Exception as error:
        said = repr([error, *(line.getMessage() for line in log.buffer)])
        if time.monotonic() - began > within or not re.search(pattern, said, re.IGNORECASE):
            raise AssertionError(f"{what} failed late, or with an error that does not match /{pattern}/") from error
    else:
        raise AssertionError(f"{what} succeeded")


def by_key(records: list[Record]) -> list[Record]:
    """Keeps the order within each key."""
    return sorted(records, key=lambda record: record.key)


def ends(log: list[Stored]) -> list[Place]:
    return sorted(Place(*end) for end in {it.place.partition: it.place.offset + 1 for it in sorted(log)}.items())


def compact_and_expect_gaps(cluster: Cluster, topic: str) -> None:
    """Runs a pass over a topic that nobody writes to, and in which some key has been written twice."""
    before = set(cluster.keys(topic))
    cluster.compact(topic)
    expect(f"the keys of {topic} after a pass", sorted(cluster.keys(topic)), sorted(before))
    written = sum(it["end_offset"] for it in cluster.describe("topic", topic)["partitions"])
    expect(f"whether {topic} has gaps", len(before) < written, True)


def expect_committed(cluster: Cluster, group: str, log: list[Stored]) -> None:
    committed = [(it["partition"], it["committed"]) for it in cluster.describe("group", group)["partitions"]]
    expect("the committed offsets", sorted(it for it in committed if it[1]), ends(log))
