"""Validating data that people wrote: requests, signals and config."""

from pydantic import ValidationError

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.recorded import Model
from outpost_temporal.domain.values import explain


def parse(model: type[Model], data: object, what: str) -> Model:
    """Validate outside data, or raise a `configuration` error that starts with `what`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise OutpostError("configuration", f"Invalid {what}: {explain(error)}") from None
