"""Publish, subscribe to and fetch products. The names load on first use, so that commands start fast."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from relay.api import fetch, fetch_async, subscribe, subscribe_async
    from relay.consumer import AsyncProducts, Products
    from relay.errors import RelayError
    from relay.local.inlet import Receipt
    from relay.product import Product
    from relay.site.async_publisher import AsyncPublisher
    from relay.site.publisher import Publisher
else:
    _HOMES = {
        "AsyncPublisher": "site.async_publisher",
        "Publisher": "site.publisher",
        "Receipt": "local.inlet",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'relay' has no attribute {name!r}")
        return getattr(import_module(f"relay.{_HOMES.get(name, 'api')}"), name)

    def __dir__():
        return __all__


__all__ = [
    "AsyncProducts",
    "AsyncPublisher",
    "Product",
    "Products",
    "Publisher",
    "Receipt",
    "RelayError",
    "fetch",
    "fetch_async",
    "subscribe",
    "subscribe_async",
]
