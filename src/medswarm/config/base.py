"""Base model and field types shared by all sections of params.yaml."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict


def normalize_name(value: Any) -> Any:
    """Strip and lowercase a string. Return any other `value` unchanged, for pydantic to reject."""
    return value.strip().lower() if isinstance(value, str) else value


ANY_CASE = BeforeValidator(normalize_name)
Name = Annotated[str, ANY_CASE]  # a case-insensitive registry key


class BaseConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
