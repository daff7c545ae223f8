"""Schema of the `report` section. A change to it reruns only the report."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from medswarm.config.base import BaseConfig

Names = Annotated[list[str], BeforeValidator(lambda item: [item] if isinstance(item, str | int) else item)]


class ReportParams(BaseConfig):
    images: bool = Field(True, description="Include patient images and file names; disable for sharing.")
    by: Names = Field([], description="Table columns that define the subgroups to score.")
    screens: dict[str, Names] = Field({}, description="Positive classes of each binary screening task.")
    specificity: float = Field(0.9, gt=0, le=1, description="Validation specificity of screening thresholds.")
    grades: Names | None = Field(None, description="Ordinal classes, lowest first. Adds kappa.")
