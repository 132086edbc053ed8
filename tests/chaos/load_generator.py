"""Sends messages and submits tasks from a client, retrying each with the same id until it is acknowledged."""

import itertools
import random
import threading
import traceback
from functools import partial

from pool import Client, NotFound, Refused
from tests.chaos.event_log import EventLog

KEY_COUNT = 3


class LoadGenerator(threading.Thread):
    def __init__(self, directory, store, seed):
        super().__init__(daemon=True)
        self.stop_event = threading.Event()
        self._event_log = EventLog(directory / "load_generator")
        self._store = store
        self._random = random.Random(seed)

    def run(self):
        try:
            with Client(self._store) as client:
                self._generate_load(client)
        except Exception:
            self._event_log.write_record("error", text=traceback.format_exc())

    def _generate_load(self, client):
        for index in itertools.count():
            if index % 6:
                id = f"message-{index}"
                self._send_with_retries("message", id, partial(client.send, "turns", id, id=id))
            else:
                id, key = f"job-{index}", str(self._random.randrange(KEY_COUNT))
                self._send_with_retries("task", id, partial(client.submit, "job", key, id=id, key=key), key=key)
            if self.stop_event.wait(self._random.uniform(0, 0.08)):
                return

    def _send_with_retries(self, record_type, id, request, **fields):
        """Call `request` until it succeeds, and log it as `record_type`."""
        self._event_log.write_record("attempt", id=id)
        while not self.stop_event.is_set():
            try:
                request()
            except (Refused, NotFound):
                self.stop_event.wait(0.02)
                continue
            self._event_log.write_record(record_type, id=id, **fields)
            if self._random.random() > 0.1:  # Otherwise repeat the request, as if the response had been lost.
                return
