"""A program that publishes through the API each product that is named on its input, and prints receipts."""

import os
import sys

from products import Label

import relay

if __name__ == "__main__":
    with relay.Publisher(
        sys.argv[1], on_receipt=lambda receipt: os.write(1, f"{receipt.name}\n".encode())
    ) as out:
        for label in map(Label.of, map(str.strip, sys.stdin)):
            out.send(label.group, label.name, label.content)
