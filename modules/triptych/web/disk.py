"""What a caller is told when the temporary folder takes no more."""

import errno
import logging

from triptych.errors import TriptychError

logger = logging.getLogger(__name__)

CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
INSUFFICIENT_STORAGE = 507


def storage_error(error: OSError) -> TriptychError:
    """Only the log names the path."""
    logger.error("A temporary file could not be written: %s", error)
    failure = TriptychError(
        f"The server could not store the file, as its temporary folder is full or read-only ({error.strerror}).",
        code="insufficient_storage",
    )
    failure.status = INSUFFICIENT_STORAGE
    return failure
