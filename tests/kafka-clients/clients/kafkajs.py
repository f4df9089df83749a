"""KafkaJS, driven by kafkajs.cjs."""

from pathlib import Path

from .driver import DrivenClient, stored
from .interface import Stored


class KafkaJs(DrivenClient):
    name = "kafkajs"
    # The others are in packages of third parties.
    codecs = ("gzip",)

    def command(self) -> tuple[str, ...]:
        return ("node", str(Path(__file__).with_suffix(".cjs")))

    def consume(self, topic: str, group: str, count: int, latest: bool = False) -> list[Stored]:
        """With `latest`, which is KafkaJS's own default, a group without a valid offset starts at the end."""
        return stored(self.call("consume", topic=topic, group=group, count=count, latest=latest))
