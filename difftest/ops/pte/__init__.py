"""ExecuTorch's operators. Each module here holds the records of one family."""

import importlib
import pkgutil

from ..table import Table
from .inference import with_arguments_as_operands

OPERATORS = Table(for_inference=with_arguments_as_operands)

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
