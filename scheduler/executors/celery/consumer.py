"""A worker's consumer of Celery messages, which reads one only when the worker has capacity for an attempt."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tidegate.scheduler.executors.celery.celery_app import RECONNECT_SECONDS, TASK, Broker, build_queue_name

_READ_TIMEOUT_SECONDS = 2.0  # the connection's health is checked between reads


class MessageConsumer:
    """Receives attempt keys in a thread.

    A message is not acknowledged, and may be dropped: the scheduler resends each key until it is claimed.
    """

    def __init__(self, broker: Broker) -> None:
        self.activity_event = threading.Event()  # set when a key arrives
        self._broker = broker
        self._condition = threading.Condition()
        self._keys: list[str] = []
        self._available_capacity = 0

    def start(self, deployment_id: str, queues: Sequence[str]) -> None:
        """Start the thread that consumes `queues` of the deployment."""
        queue_names = [build_queue_name(deployment_id, queue) for queue in queues]
        threading.Thread(target=self._run_consume_loop, args=(queue_names,), name="consumer", daemon=True).start()

    def drain_keys(self) -> list[str]:
        """Return the received attempt keys, up to the available capacity, and reduce the capacity by their count."""
        with self._condition:
            keys, self._keys = self._keys[: self._available_capacity], []
            self._available_capacity -= len(keys)
            return keys

    def set_capacity(self, capacity: int) -> None:
        """Set the number of additional attempts that the worker can claim."""
        with self._condition:
            self._available_capacity = max(0, capacity)
            self._condition.notify()

    def _run_consume_loop(self, queue_names: list[str]) -> None:
        while True:
            try:
                with self._broker.connection_for_read() as connection:
                    connection.ensure_connection(max_retries=0)
                    self._consume_messages(connection, queue_names)
            except Exception as error:  # kombu propagates errors of every kind from the Redis client
                self._broker.report_failure(error)
                time.sleep(RECONNECT_SECONDS)

    def _consume_messages(self, connection: Any, queue_names: list[str]) -> None:
        amqp = self._broker.amqp
        with amqp.Consumer(
            connection,
            queues=[amqp.queues[name] for name in queue_names],
            callbacks=[partial(self._receive_message, amqp.Producer(connection, auto_declare=False))],
            on_decode_error=lambda _message, _error: None,
            accept=["json"],
            no_ack=True,
        ):
            self._broker.report_recovery()
            while True:
                with self._condition:
                    self._condition.wait_for(lambda: self._available_capacity > len(self._keys))
                with suppress(TimeoutError):
                    connection.drain_events(timeout=_READ_TIMEOUT_SECONDS)

    def _receive_message(self, producer: Any, body: object, message: Any) -> None:
        """Accept as many keys as there is capacity for, and return each other key to the queue for any worker."""
        match body:
            case [[*arguments], _, _] if message.headers.get("task") == TASK:
                keys = [key for key in arguments if isinstance(key, str)]
            case _:
                return
        with self._condition:
            accepted_count = max(0, self._available_capacity - len(self._keys))
            self._keys += keys[:accepted_count]
        self.activity_event.set()
        for key in keys[accepted_count:]:
            self._broker.send_keys(producer, message.delivery_info["routing_key"], [key])
