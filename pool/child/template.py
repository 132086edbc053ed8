"""The module that a 0.1.x parent starts for a reload. After an upgrade on disk, it refuses with the remedy."""

import os

from ipc.reading import read_single_frame
from pool.core.installation import check_not_upgraded
from pool.core.protocol import Failure, encode_message
from pool.errors import DrainpoolError


def main(pipe_fd: int, *_: int) -> None:
    read_single_frame(pipe_fd)
    try:
        check_not_upgraded(None)
    except DrainpoolError as error:
        os.write(pipe_fd, encode_message(Failure.from_error(error)))
