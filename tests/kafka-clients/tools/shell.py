"""Runs a tool, and compares its output."""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from clients.kafka_java import Java
from cluster import wait_until
from expectations import Setup

MAIN_CLASSES = {
    "kafka-acls": "AclCommand",
    "kafka-configs": "ConfigCommand",
    "kafka-console-consumer": "consumer.ConsoleConsumer",
    "kafka-console-producer": "ConsoleProducer",
    "kafka-consumer-groups": "consumer.group.ConsumerGroupCommand",
    "kafka-consumer-perf-test": "ConsumerPerformance",
    "kafka-get-offsets": "GetOffsetShell",
    "kafka-leader-election": "LeaderElectionCommand",
    "kafka-log-dirs": "LogDirsCommand",
    "kafka-metadata-quorum": "MetadataQuorumCommand",
    "kafka-producer-perf-test": "ProducerPerformance",
    "kafka-reassign-partitions": "reassign.ReassignPartitionsCommand",
    "kafka-topics": "TopicCommand",
}


def file(text: str) -> str:
    with tempfile.NamedTemporaryFile("w", delete=False) as new:
        new.write(text)
    return new.name


def matches(output: str, patterns: tuple[str, ...]) -> bool:
    """A space in a pattern stands for any run of spaces and tabs."""
    return all(re.search(pattern, re.sub(r"[ \t]+", " ", output), re.MULTILINE) for pattern in patterns)


class Shell:
    """A command is a tool's name and its words, with spaces between them. The address and the login are added."""

    def __init__(self, client: Java) -> None:
        self.client = client
        self.connection = ["--bootstrap-server", client.endpoint.brokers[0]]
        if client.endpoint.login:
            self.connection += ["--command-config", file("".join(f"{k}={v}\n" for k, v in client.settings().items()))]

    def attempt(self, command: str, stdin: str = "") -> Any:
        tool, *words = command.split()
        return self.client.call("tool", tool=MAIN_CLASSES[tool], words=[*self.connection, *words], input=stdin)

    def run(self, command: str, *patterns: str, stdin: str = "") -> str:
        outcome = self.attempt(command, stdin)
        if outcome["status"] or not matches(outcome["stdout"], patterns):
            raise AssertionError(f"{command}: expected success and {patterns}, found\n{described(outcome)}")
        return str(outcome["stdout"])

    def refuses(self, command: str, pattern: str) -> None:
        outcome = self.attempt(command)
        if not outcome["status"] or not matches(outcome["stdout"] + outcome["stderr"], (pattern,)):
            raise AssertionError(f"{command}: expected a failure and /{pattern}/, found\n{described(outcome)}")

    def shows(self, command: str, *patterns: str, without: str | None = None) -> str:
        """Repeats a command that only reads, since any node may answer it and may be a moment behind."""
        outcome: dict[str, Any] = {}

        def is_shown() -> bool:
            outcome.update(self.attempt(command))
            unwanted = without and matches(outcome["stdout"], (without,))
            return not outcome["status"] and matches(outcome["stdout"], patterns) and not unwanted

        with suppress(TimeoutError):
            wait_until(command, is_shown)
            return str(outcome["stdout"])
        raise AssertionError(f"{command}: expected {patterns} without /{without}/, found\n{described(outcome)}")


def described(outcome: Any) -> str:
    lines = [*outcome["stdout"].splitlines()[:8], *outcome["stderr"].splitlines()[:3]]
    return "\n".join([f"exit code {outcome['status']}", *lines])


def each(setup: Setup[Java], shell: Shell, *steps: Callable[[Setup[Java], Shell, str], None]) -> None:
    """Gives each step a name of its own, and goes on after one that fails."""
    failures = []
    for step in steps:
        try:
            step(setup, shell, f"{setup.name}-{step.__name__.replace('_', '-')}")
        except (AssertionError, RuntimeError, TimeoutError) as failure:
            failures.append(f"{step.__name__}: {failure}")
    if failures:
        raise AssertionError("\n".join(failures))
