"""How much could still be downloaded."""

import os
import shutil

from huggingface_hub import constants

from triptych.models.hub_cache import cache_folder


def free_for_downloads() -> int:
    """Bytes: 0 in offline mode, or where the cache cannot be written."""
    nearest = next(filter(os.path.exists, (folder := cache_folder(), *folder.parents)))
    return 0 if constants.HF_HUB_OFFLINE or not os.access(nearest, os.W_OK) else shutil.disk_usage(nearest).free
