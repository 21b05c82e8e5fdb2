"""A pytest plug-in that takes one limit away from the product, while the tests still see and set it."""

import os
import sys
from types import ModuleType

from relay import limits
from tests.promises.limits.gauges import PRODUCT


class Lifted(ModuleType):
    def __getattribute__(self, name):
        if name == os.environ["LIFTED_LIMIT"] and sys._getframe(1).f_code.co_filename.startswith(PRODUCT):
            return 0 if name.endswith("RESERVE") else 10**9
        return super().__getattribute__(name)


limits.__class__ = Lifted
