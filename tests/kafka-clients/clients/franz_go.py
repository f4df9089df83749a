"""franz-go and its kadm, driven by the program in franz/."""

import os

from .driver import ConcurrentClient


class FranzGo(ConcurrentClient):
    name = "franz-go"

    def command(self) -> tuple[str, ...]:
        return (f"{os.environ['FRANZ_DRIVER']}/franz",)
