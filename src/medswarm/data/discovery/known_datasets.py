"""Conventions that published data sets do not state in their files."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Convention:
    signature: str  # a regex over the table's name, headings and first IDs
    label_columns: tuple[str, ...] = ()
    class_names: dict[str, str] = field(default_factory=dict)
    all_zero_class: str | None = None  # the class of a one-hot row of zeros
    excluded_label: str | None = None
    patient_pattern: str | None = None  # a regex that finds the patient ID in a file name


_PH2_CLASSES = {"0": "common nevus", "1": "atypical nevus", "2": "melanoma"}

CONVENTIONS = {
    "ISIC 2016": Convention(r"ISBI2016", class_names={"0": "benign", "1": "malignant"}),
    "ISIC 2017": Convention(r"\bmelanoma\|seborrheic_keratosis$", all_zero_class="nevus"),
    "ISIC 2019": Convention(r"\|SCC\|UNK\b", excluded_label="UNK"),
    "PH2": Convention(r"(?s:\|Clinical Diagnosis\b.*^IMD\d)", ("Clinical Diagnosis",), _PH2_CLASSES),
    "PH2 workbook": Convention(r"\|Common Nevus\|Atypical Nevus\|Melanoma", tuple(_PH2_CLASSES.values())),
    "Messidor and IDRiD": Convention(r"\|Retinopathy grade\|", ("Retinopathy grade",)),
    "DDR": Convention(r"DR_grading/|^\d{3}-\d{4}-\d{3}\.jpg$", excluded_label="5"),
    "COVIDx CT": Convention(
        r"COVIDx_CT-\w+\.|^(NCP|CP|Normal)_\d+_\d+_\d{4}\.png$",
        class_names={"0": "Normal", "1": "Pneumonia", "2": "COVID-19"},
        patient_pattern=r"^(LIDC-IDRI-\d+|(?:NCP|CP|Normal)_\d+|.+?(?=_SR_)|.+(?=[-_](?:IM)?\d+\.\w+$))",
    ),
}

# Neither images nor lesion masks: ISIC's overlays and PH2's color regions.
AUXILIARY_FILES = re.compile(r"_superpixels\.png$|ISIC_\d+_attribute_\w+\.png$|IMD\d+_roi/")
# If the key directory is present, the others hold separate tasks on other images.
OTHER_TASK_DIRECTORIES = {
    "DR_grading": ("lesion_detection", "lesion_segmentation"),
    "B. Disease Grading": ("A. Segmentation", "C. Localization"),
}


def find_convention(table_name: str, headings: list[str], ids: list[str]) -> Convention:
    """Return the convention of the published table with this name, `headings` and `ids`, or an empty one."""
    text = "\n".join([table_name, "|".join(headings), *ids[:20]])
    matches = (entry for entry in CONVENTIONS.values() if re.search(entry.signature, text, re.I | re.M))
    return next(matches, Convention(""))
