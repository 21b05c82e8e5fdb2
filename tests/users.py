import os
import socket

import pytest

from relay.words import parse_address

NOBODY = 65534


def connect_as_nobody(address):
    connection = socket.socket()
    try:
        os.fchown(connection.fileno(), NOBODY, NOBODY)
    except OSError:
        connection.close()
        pytest.skip("only root can act as another user")
    connection.connect(parse_address(address))
    return connection
