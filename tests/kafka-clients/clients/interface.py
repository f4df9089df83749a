"""What the checks ask of a client.

A client keeps its default settings, but for the address, the login, the codec, idempotence where a check asks for
it, and that a new group starts at the earliest offset.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

CODECS = ("gzip", "snappy", "lz4", "zstd")
# For calls that would otherwise wait for ever, in seconds.
TIMEOUT = 30
# A refusal that takes longer has been retried until a timeout.
AT_ONCE = 20.0


@dataclass(frozen=True)
class Login:
    """SASL over TLS."""

    mechanism: str
    user: str
    password: str = field(repr=False)
    ca: str


@dataclass(frozen=True)
class Endpoint:
    brokers: list[str]
    login: Login | None


class Record(NamedTuple):
    key: str
    value: str
    headers: tuple[tuple[str, str], ...]

    def header_bytes(self) -> list[tuple[str, bytes]]:
        return [(name, value.encode()) for name, value in self.headers]


class Place(NamedTuple):
    partition: int
    offset: int


class Stored(NamedTuple):
    place: Place
    record: Record


def stored(partition: int, offset: int, key: bytes, value: bytes, headers: Iterable[tuple[str, bytes]]) -> Stored:
    texts = tuple((name, value.decode()) for name, value in headers)
    return Stored(Place(partition, offset), Record(key.decode(), value.decode(), texts))


class Producer(NamedTuple):
    # Need not wait for acknowledgements.
    send: Callable[[str, list[Record]], None]
    # Waits for them. Returns where each record since the last flush was stored, if the client tells.
    flush: Callable[[], list[Place] | None]


class Client(ABC):
    """A failure is an exception."""

    name: str
    codecs: tuple[str, ...] = CODECS
    # How long it may take to give up a wrong password, in seconds.
    login_patience = AT_ONCE

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def produce(self, topic: str, records: list[Record], codec: str | None = None) -> list[Place] | None:
        """Returns where each record was stored, if the client tells."""

    @abstractmethod
    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        """Joins, reads until `count` records have come, commits and leaves."""

    @abstractmethod
    def topics(self) -> dict[str, int]:
        """Each with its count of partitions."""

    @abstractmethod
    def brokers(self) -> list[str]: ...


class FullClient(Client):
    """A library: it has a producer that stays open, admin calls and transactions."""

    @abstractmethod
    def producer(self, codec: str | None = None, idempotent: bool = False) -> AbstractContextManager[Producer]:
        """Without `idempotent`, the client's default holds."""

    def produce(self, topic: str, records: list[Record], codec: str | None = None) -> list[Place] | None:
        with self.producer(codec) as producer:
            producer.send(topic, records)
            return producer.flush()

    @abstractmethod
    def create_topic(self, topic: str, partitions: int, configs: dict[str, str]) -> None: ...

    @abstractmethod
    def grow_topic(self, topic: str, partitions: int) -> None: ...

    @abstractmethod
    def delete_topic(self, topic: str) -> None: ...

    @abstractmethod
    def config(self, topic: str, name: str) -> str: ...

    @abstractmethod
    def set_config(self, topic: str, name: str, value: str) -> None: ...

    @abstractmethod
    def delete_records(self, topic: str, before: Place) -> None: ...

    @abstractmethod
    def groups(self) -> list[str]: ...

    @abstractmethod
    def group_state(self, group: str) -> str: ...

    @abstractmethod
    def committed(self, group: str) -> list[Place]: ...

    @abstractmethod
    def delete_group(self, group: str) -> bool:
        """Returns whether the client has this call."""

    @abstractmethod
    def start_transactions(self) -> None: ...
