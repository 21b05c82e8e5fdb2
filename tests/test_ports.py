import socket

import pytest

from relay.local.ports import is_own_user, listen_on
from tests.users import connect_as_nobody


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def test_a_caller_is_known_until_it_has_closed(host):
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.bind((host, 0))
        listener.listen()
        with (
            socket.create_connection(listener.getsockname()[:2]) as caller,
            listener.accept()[0] as connection,
        ):
            assert is_own_user(connection)
            caller.shutdown(socket.SHUT_WR)
            assert is_own_user(connection)
            caller.close()
            assert not is_own_user(connection)


def test_another_user_is_not_taken_for_this_one():
    with (
        listen_on(("127.0.0.1", 0)) as listener,
        connect_as_nobody(f"127.0.0.1:{listener.getsockname()[1]}"),
        listener.accept()[0] as connection,
    ):
        assert not is_own_user(connection)
