"""Every error that dwconv raises on purpose."""


class DwconvError(Exception):
    """The base of all dwconv errors."""


class ArgumentValueError(DwconvError, ValueError):
    """An argument has the right type, but a value or shape that cannot work."""


class ArgumentTypeError(DwconvError, TypeError):
    """An argument has the wrong type or dtype."""


class ModelError(DwconvError, ValueError):
    """A model's file is damaged, contradicts itself or passes a limit."""


class UnsupportedOperatorError(ModelError):
    """A model needs operators that dwconv lacks. The message names them all."""


class BackendUnavailableError(DwconvError, RuntimeError):
    """The backend cannot run in this process. The message says what would help."""


class DeviceError(DwconvError, RuntimeError):
    """An OpenCL build, allocation or launch failed."""


class OutOfMemoryError(MemoryError, DwconvError):
    """The result does not fit in the host's memory. Dask cannot send it if its bases change places."""
