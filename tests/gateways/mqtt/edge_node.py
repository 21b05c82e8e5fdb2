"""A pysparkplug edge node with one device, run in that library's environment. A line on stdin is a step."""

import sys
from datetime import UTC, datetime

from pysparkplug import DataType, Device, EdgeNode, Metric, get_current_timestamp


def metric(name, datatype, value):
    return Metric(get_current_timestamp(), name, datatype, value=value)


node = EdgeNode("Plant A", "Line.1", [metric("Uptime", DataType.UINT64, 2**63 + 1)])
boiler = [
    metric("Water/Temperature", DataType.FLOAT, 21.3),
    metric("Offset", DataType.INT8, -5),
    metric("Lit", DataType.BOOLEAN, False),
    metric("Note", DataType.STRING, None),
    metric("Serviced", DataType.DATETIME, datetime(2020, 1, 1, tzinfo=UTC)),
    metric("Curve", DataType.INT16_ARRAY, (-1, 2)),
    metric("Valves", DataType.BOOLEAN_ARRAY, (True, False, True)),
    metric("Labels", DataType.STRING_ARRAY, ("a", "")),
]
node.register(Device("Boiler", boiler))
node.connect("127.0.0.1", port=int(sys.argv[1]))
for step in map(str.strip, sys.stdin):
    if step == "data":
        node.update_device("Boiler", [metric("Offset", DataType.INT8, -7)])
        for lit in (True, True, False):
            node.update_device("Boiler", [metric("Lit", DataType.BOOLEAN, lit)])
    elif step == "unplug":
        node.deregister("Boiler")
    elif step == "leave":
        node.disconnect()
