"""How a host shows in `relay status`."""

from typing import Any

from relay.gateways.ldm.connection import Connection
from relay.local.standing import Standing


class LdmStanding(Standing):
    """Over all of a peer's connections, each of which counts its own bytes."""

    connection: Connection | None = None

    def use(self, connection: Connection | None) -> None:
        earlier, self.connection = self.connection, connection
        if earlier:
            self.bytes_sent += earlier.bytes_sent
            self.bytes_received += earlier.bytes_received

    def row(self) -> dict[str, Any]:
        row = super().row()
        if connection := self.connection:
            row["bytes_sent"] += connection.bytes_sent
            row["bytes_received"] += connection.bytes_received
        return row
