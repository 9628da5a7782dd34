"""The operators. Each module has some operators' signatures, specs, lowerings and traits side by side."""

import importlib
import pkgutil

# Each module enters its operators in the registry as it is imported.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
