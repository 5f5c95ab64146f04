"""The arguments and lines that all drivers share; see ../README.md."""

import ast
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class Outgoing(NamedTuple):
    id: str
    partition: int
    key: bytes | None
    value: bytes | None


def say(line: str) -> None:
    # One write for each line, since libraries call back from threads of their own.
    sys.stdout.write(line.replace("\n", " ") + "\n")
    sys.stdout.flush()


def sent(record: Outgoing, offset: int | None, error: object) -> None:
    say(f"failed {record.id} {error!r}" if error else f"acked {record.id} {offset}")


def _bytes(text: str) -> bytes | None:
    return None if text == "-" else bytes.fromhex(text[1:])


def _text(data: bytes | None) -> str:
    return "-" if data is None else "x" + data.hex()


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


class Driver:
    def __init__(self) -> None:
        self.role, topics, limit, *properties = sys.argv[1:]
        self.topics = topics.split(",")
        self.remaining = int(limit)
        self.texts = dict(p.split("=", 1) for p in properties)
        self.options = {name: _literal(value) for name, value in self.texts.items()}
        self._assignment = ""
        self._input: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with os.fdopen(os.dup(0)) as lines:
            for line in lines:
                self._input.put(line.strip())
        self._input.put("end")

    def _lines(self, step: Callable[[], object], wait: float) -> Iterator[str]:
        say("ready")
        while True:
            try:
                line = self._input.get(timeout=wait)
            except queue.Empty:
                step()
                continue
            if line == "end":
                return
            yield line

    def outgoing(self, idle: Callable[[], object] = lambda: None) -> Iterator[Outgoing]:
        for line in self._lines(idle, 0.02):
            for word in line.split()[1:]:
                number, partition, key, value = word.split(":")
                yield Outgoing(number, int(partition), _bytes(key), _bytes(value))

    def consume(self, step: Callable[[], object], commit: Callable[[], object]) -> None:
        for _ in self._lines(step, 0):
            commit()
            say("committed")

    def record(self, topic: str, partition: int, offset: int, key: bytes | None, value: bytes | None) -> None:
        self.remaining -= 1
        say(f"record {topic} {partition} {offset} {_text(key)} {_text(value)}")

    def assigned(self, partitions: Iterable[tuple[str, int]]) -> None:
        now = " ".join(sorted(f"{topic}:{partition}" for topic, partition in partitions))
        if now != self._assignment:
            self._assignment = now
            say(f"assigned {now}")
