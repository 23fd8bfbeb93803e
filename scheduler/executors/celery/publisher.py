"""Sends the scheduler's messages from a thread, so that an unavailable or slow broker never blocks the event loop."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tidegate.scheduler.executors.celery.celery_app import RECONNECT_SECONDS, Broker, build_queue_name
from tidegate.scheduler.model.health_problems import clear_problem, report_problem

_RESEND_SECONDS = 1.0


class Publisher:
    """Keeps a message on the broker for each unclaimed attempt.

    New keys are divided evenly into one message for each worker. A queue that is shorter than its unclaimed attempts
    may have lost messages, and gets as many again. So a queue that is only busy, or has no worker, stays that long.
    """

    def __init__(self, broker: Broker, deployment_id: str) -> None:
        self.worker_counts: Counter[str] = Counter()  # by queue
        self._broker = broker
        self._deployment_id = deployment_id
        self._condition = threading.Condition()
        self._unsent: dict[str, str] = {}  # key to queue
        self._unclaimed: dict[str, str] | None = None
        self._sent_at: dict[str, float] = {}
        self._is_closed = False
        threading.Thread(target=self._run_publish_loop, name="publisher", daemon=True).start()

    def enqueue_messages(self, queues_by_key: dict[str, str]) -> None:
        """Queue a message for each attempt key, without blocking."""
        with self._condition:
            self._unsent |= queues_by_key
            self._condition.notify()

    def requeue_lost_messages(self, unclaimed: dict[str, str]) -> None:
        """Resend any lost messages of `unclaimed`, which maps every unclaimed attempt's key to its queue."""
        with self._condition:
            self._unclaimed = unclaimed
            self._unsent = {key: queue for key, queue in self._unsent.items() if key in unclaimed}
            self._condition.notify()

    def close(self) -> None:
        """Stop the thread. The next scheduler sends the unsent messages."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()

    def _run_publish_loop(self) -> None:
        while not self._is_closed:
            try:
                with self._broker.connection_for_write() as connection:
                    connection.ensure_connection(max_retries=0)
                    self._publish_messages(connection)
            except Exception as error:  # kombu propagates errors of every kind from the Redis client
                self._broker.report_failure(error)
                report_problem("broker", "the broker cannot be used; the log of `serve` has the error")
                time.sleep(RECONNECT_SECONDS)
        clear_problem("broker")

    def _publish_messages(self, connection: Any) -> None:
        producer = self._broker.amqp.Producer(connection, auto_declare=False)
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._unsent or self._unclaimed is not None)
                if self._is_closed:
                    return
                unsent, unclaimed = self._unsent, self._unclaimed
                self._unsent, self._unclaimed = {}, None
            for queue, keys in _group_by_queue(unsent, unsent).items():
                message_count = min(self.worker_counts[queue] or len(keys), len(keys))
                for index in range(message_count):
                    self._send_message(producer, queue, keys[index::message_count])
            if unclaimed is not None:
                self._resend_lost_messages(producer, unclaimed)
                if not unclaimed:
                    producer.channel.client.ping()  # detects an outage while there is nothing to send
                # Not on connecting: a Redis that is read-only or out of memory accepts connections.
                self._broker.report_recovery()
                clear_problem("broker")

    def _resend_lost_messages(self, producer: Any, unclaimed: dict[str, str]) -> None:
        sent_at = self._sent_at = {key: self._sent_at.get(key, 0.0) for key in unclaimed}
        for queue, keys in _group_by_queue(sorted(unclaimed, key=sent_at.__getitem__), unclaimed).items():
            message_count = producer.channel.queue_declare(build_queue_name(self._deployment_id, queue)).message_count
            for key in keys[: max(0, len(keys) - message_count)]:
                if time.monotonic() - sent_at[key] >= _RESEND_SECONDS:
                    self._send_message(producer, queue, [key])

    def _send_message(self, producer: Any, queue: str, keys: Sequence[str]) -> None:
        self._broker.send_keys(producer, build_queue_name(self._deployment_id, queue), keys)
        self._sent_at |= dict.fromkeys(keys, time.monotonic())


def _group_by_queue(keys: Iterable[str], queues_by_key: Mapping[str, str]) -> dict[str, list[str]]:
    keys_by_queue = defaultdict(list)
    for key in keys:
        keys_by_queue[queues_by_key[key]].append(key)
    return keys_by_queue
