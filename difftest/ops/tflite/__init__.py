"""TFLite's and Circle's operators. Each module here holds the records of one family."""

import importlib
import pkgutil

from ..table import Table
from .known_options import objection

OPERATORS = Table(objection)

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
