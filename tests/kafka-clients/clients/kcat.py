"""kcat, on the system's librdkafka."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .confluent import settings
from .interface import TIMEOUT, Client, Place, Record, Stored


class Kcat(Client):
    name = "kcat"

    def run(self, *words: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        root = Path(os.environ["KCAT_ROOT"])
        libraries = ":".join({str(library.parent) for library in root.rglob("lib*.so*")})
        with tempfile.NamedTemporaryFile("w") as config:
            config.writelines(f"{name}={value}\n" for name, value in settings(self.endpoint).items())
            config.flush()
            done = subprocess.run(
                [root / "usr/bin/kcat", "-F", config.name, *words],
                env={"LD_LIBRARY_PATH": libraries},
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                timeout=TIMEOUT,
            )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done

    def version(self) -> str:
        return ", librdkafka ".join(re.findall(r"Version (\S+) .*librdkafka (\S+)", self.run("-V").stdout)[0])

    def produce(self, topic: str, records: list[Record], codec: str | None = None) -> None:
        (headers,) = {record.headers for record in records}
        words = [f"-H{name}={value}" for name, value in headers] + ([f"-z{codec}"] if codec else [])
        self.run("-P", "-t", topic, "-K\t", *words, stdin="".join(f"{it.key}\t{it.value}\n" for it in records))

    def consume(self, topic: str, group: str, count: int) -> list[Stored]:
        lines = self.run("-G", group, "-X", "auto.offset.reset=earliest", f"-c{count}", "-J", topic).stdout
        return [
            Stored(
                Place(it["partition"], it["offset"]),
                Record(it["key"], it["payload"], tuple(zip(it["headers"][::2], it["headers"][1::2], strict=True))),
            )
            for it in map(json.loads, lines.splitlines())
        ]

    def metadata(self) -> Any:
        return json.loads(self.run("-L", "-J").stdout)

    def topics(self) -> dict[str, int]:
        return {topic["topic"]: len(topic["partitions"]) for topic in self.metadata()["topics"]}

    def brokers(self) -> list[str]:
        return [broker["name"] for broker in self.metadata()["brokers"]]

    def stored_codecs(self, topic: str) -> set[str]:
        """How a topic's batches are compressed. Only librdkafka's debug log tells."""
        log = self.run("-C", "-t", topic, "-e", "-d", "fetch,msg").stderr
        return set(re.findall(r"Enqueue \d+ message.*, (\w+)\)$", log, re.MULTILINE))
