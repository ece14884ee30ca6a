"""Reading and extending recorded data: histories, the store and the state folder.

Workers of different releases read each other's data, so it is read more tolerantly than what people write.
docs/upgrades.md has the rules, and tests/test_upgrade_rules.py holds the code to them.
"""

from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)

RECORDED = "recorded"
"""The validation context that marks data as written by Outpost itself, perhaps by another release."""


def read_recorded(model: type[Model], data: bytes) -> Model:
    """Decode recorded JSON. Keys that this release does not know are passed over."""
    return model.model_validate_json(data, context=RECORDED)


def added(behaviour_before: T) -> T:
    """Declare a field that 0.1.0 did not have. Its default must be what 0.1.0 did.

    At that value the field is not written. So data that does not use it stays exactly as 0.1.0 wrote it, which
    keeps it readable by 0.1.0, and keeps idempotency fingerprints the same.
    """
    field: T = Field(default=behaviour_before, exclude_if=lambda value: value == behaviour_before)
    return field


def _keep_unknown_word(value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    try:
        return validate(value)
    except ValidationError:
        if info.context == RECORDED and isinstance(value, str):
            return value
        raise


OR_LATER = WrapValidator(_keep_unknown_word)
"""Annotates a `Literal` to which a later release may add words. Such a word is read as it is."""
