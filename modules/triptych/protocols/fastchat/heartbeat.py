"""Keeps this worker registered with a FastChat controller."""

import logging
import threading
from typing import Any

import httpx2

from triptych.generation import Generation

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS, RETRY_SECONDS = 45, 5


def worker_status(generation: Generation) -> dict[str, Any]:
    """FastChat knows a model by the last part of its name."""
    name = generation.catalog.roles["chat_model"].name
    names = list(dict.fromkeys([name.rstrip("/").rpartition("/")[2], name]))
    return {"model_names": names, "speed": 1, "queue_length": len(generation.admission)}


def keep_registered(generation: Generation, address: str, stop: threading.Event) -> None:
    """Runs until `stop`. A controller that has restarted answers a heartbeat with "exist": false."""
    registered, complained = False, False
    with httpx2.Client(base_url=generation.settings.fastchat_controller or "", timeout=RETRY_SECONDS) as controller:
        while not stop.is_set():
            status = worker_status(generation)
            try:
                if registered:
                    beat = {"worker_name": address, "queue_length": status["queue_length"]}
                    registered = controller.post("/receive_heart_beat", json=beat).json()["exist"]
                if not registered:
                    worker = {
                        "worker_name": address,
                        "check_heart_beat": True,
                        "worker_status": status,
                        "multimodal": False,
                    }
                    controller.post("/register_worker", json=worker).raise_for_status()
                    registered, complained = True, False
                    logger.info("Registered with the FastChat controller as %s.", address)
            except (httpx2.HTTPError, ValueError, KeyError) as error:
                if not complained:
                    logger.warning("The FastChat controller does not answer (%s); trying again.", error)
                registered, complained = False, True
            stop.wait(HEARTBEAT_SECONDS if registered else RETRY_SECONDS)
