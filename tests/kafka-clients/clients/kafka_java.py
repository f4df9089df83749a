"""Kafka's Java client, driven by the classes in java/, which also run Kafka's tools and Streams applications."""

import os
import tempfile
from typing import Any

from .driver import ConcurrentClient


class Java(ConcurrentClient):
    name = "java"

    def command(self) -> tuple[str, ...]:
        return (*self.jvm(), "Driver")

    @staticmethod
    def jvm() -> tuple[str, ...]:
        """The words before a main class."""
        return (
            "java",
            # These two make a short run cheaper.
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Xmx1g",
            # Standard output is for the replies.
            "-Xlog:disable",
            f"-Djava.io.tmpdir={tempfile.gettempdir()}",
            "-Dfile.encoding=UTF-8",
            "-Duser.language=en",
            "-Duser.country=US",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            # So that the log does not end up in a tool's output.
            "-Dorg.slf4j.simpleLogger.cacheOutputStream=true",
            "-cp",
            f"{os.environ['JAVA_DRIVER']}:{os.environ['KAFKA_JARS']}/*",
        )

    def settings(self) -> dict[str, str]:
        plain = {"bootstrap.servers": self.endpoint.brokers[0]}
        if not (login := self.endpoint.login):
            return plain
        module = "plain.PlainLoginModule" if login.mechanism == "PLAIN" else "scram.ScramLoginModule"
        credentials = f'username="{login.user}" password="{login.password}"'
        return plain | {
            "security.protocol": "SASL_SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": login.ca,
            "sasl.mechanism": login.mechanism,
            "sasl.jaas.config": f"org.apache.kafka.common.security.{module} required {credentials};",
        }

    def call(self, name: str, **arguments: Any) -> Any:
        return super().call(name, settings=self.settings(), **arguments)


class JavaKip848(Java):
    """The same, in groups of the newer protocol."""

    name = "java-848"
    group_protocol = "consumer"
