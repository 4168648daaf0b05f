"""Exceptions for errors that a user can correct. Each message states the cause in one line."""


class LpdError(Exception):
    """Invalid usage or configuration. The base class of all gpu-lpd exceptions."""


class DeviceError(LpdError):
    """The requested device is unavailable or has failed."""


class ImageError(LpdError, ValueError):
    """An image or video cannot be read or processed."""


class LabelError(LpdError, ValueError):
    """A dataset's labels cannot be read."""


class NoLabelsError(LabelError):
    """A dataset's path is readable but contains no labels in a supported format."""


class RecordError(LpdError, ValueError):
    """A record or a plate in JSON data has a missing or invalid field."""


class ModelError(LpdError, ValueError):
    """A model file is missing, corrupt, not a gpu-lpd model, or in a newer format."""
