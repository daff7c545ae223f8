"""Each data set has 12 patients with 4 images each, unless a test says otherwise."""

from hashlib import sha256

import pytest

BY_PATIENT = [index // 4 for index in range(48)]
UNGROUPED = list(range(48))


def make_names(template):
    return [
        template.format(
            index=index,
            patient=index // 4 + 1,
            mrn=48211 + index // 4 * 137,
            number=index % 4 + 1,
            label=("benign", "malignant")[index // 24],
            class_patient=index % 24 // 4 + 1,
            class_index=index % 24 + 1,
            date=f"2022{index % 6 + 1:02}15",
            site=index % 6 + 1,
            view=("L_CC", "L_MLO", "R_CC", "R_MLO")[index % 4],
            transform=("", "_flip", "_rot90", "_aug3")[index % 4],
            word=f"clip{'abcdefghijkl'[index // 4]}",
            digest=sha256(bytes(index)).hexdigest()[:32],
        )
        for index in range(48)
    ]


def get_partition(result):
    """Return each image's group as a number, counted in order of appearance."""
    numbers = {}
    keys = [group or (index,) for index, group in enumerate(result["group"])]
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def discover_columns(run_discovery, columns, template="{index}.png", **params):
    """`columns` maps each heading to a function from the image index to its cell."""
    names, columns = make_names(template), {"label": lambda i: "ab"[i // 24], **columns}
    rows = [
        ",".join([name, *(str(get_cell(i)) for get_cell in columns.values())]) for i, name in enumerate(names)
    ]
    return run_discovery(names, {"t.csv": "\n".join([",".join(["image", *columns]), *rows])}, **params)


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{label}-{mrn}-{number}.jpeg",
        "{label}/{label}_{class_patient}_{number}.png",
        "{label}/{class_patient}_{number}.png",
        "{label}/{mrn:08}_{number:03}.png",
        "{label}/{date}_{mrn}_{number}.png",
        "{label}/{mrn}_{date}_{index}.png",
        "{label}/site1_{mrn}_{number}.png",
        "{label}/IM-{patient:04}-{number:04}.png",
        "{label}/img{index}_P{patient}.png",
        "{label}/{index}_subject-{patient}.png",
        "{label}/{view}_{mrn}.png",
        "{label}/patient_AB{patient}/{number}.png",
        "{label}/{label}-{word}-{number}.png",
        "{label}/P{patient}S{number}.png",
        "{label}/201{site}/{mrn}/{index}.png",
        "{label}/seq{patient}/{number}.png",
        "{label}/scan{patient}{transform}.png",
        "{label}/scan{class_patient}{transform}.png",
        "{label}/aug{number}_scan{patient}.png",
        "{label}/{word}_jpg.rf.{digest}.jpg",
        "{label}/{word}_frame{index}.png",
        "{label}/video{patient}_{index}.png",
        "{label}/{date}/patient{patient}/{index}.png",
        "{label}/{date}/{mrn}/{index}.png",
        "{label}/{mrn}/{date}/{index}.png",
        "{label}/{mrn}_{date}/{index}.png",
        "{label}/hospital10{site}/{mrn}/{index}.png",
        "{label}/{mrn}/study{number}/{index}.png",
        "{label}/{date}/{mrn}_{number}.png",
    ],
)
def test_path_patterns_group_by_patient(run_discovery, template):
    assert get_partition(run_discovery(make_names(template))) == BY_PATIENT


@pytest.mark.parametrize(
    "template",
    [
        "{label}/ISIC_{index:07}.jpg",
        "{label}/ISIC_{index:07}_downsampled.jpg",
        "{label}/{label} ({class_index}).png",
        "{label}/{class_index}_{label}.png",
        "{label}/IDRiD_{class_index:03}.jpg",
        "{label}/COVID-19_{index}.png",
        "{label}/frame_{class_index}.png",
        "{label}/{label}_slice_{index}.png",
        "{label}/t1_slice_{index}.png",
        "{label}/site{site}_{index}.png",
        "{label}/201{site}_{index}.png",
        "{label}/IMG_{date}_{index:06}.jpg",
        "{label}/{date}/{index}.png",
        "{label}/201{site}/{index}.png",
        "{label}/center10{site}/{index}.png",
        "{label}/1.2.840.{index}.77.png",
        "{label}/{digest}.png",
        "{label}/2021_0{site}_{index}.png",
        "{label}/2021-0{site}/{index}.png",
        "{view}/{index}.png",
    ],
)
def test_counters_classes_sites_and_dates_form_no_group(run_discovery, template):
    assert run_discovery(make_names(template))["group"] == [None] * 48


@pytest.mark.parametrize("template", ["{0}_{1}.png", "Image_{0:02}{2}.jpg", "{3}_{0}.png", "{1}/{0}.png"])
def test_both_eyes_form_one_group(run_discovery, template):
    eyes = [("left", "L", "OS"), ("right", "R", "OD")]
    names = [template.format(patient, *eye) for patient in range(1, 9) for eye in eyes]
    assert get_partition(run_discovery(names, labels_from="none")) == [index // 2 for index in range(16)]


def test_numbering_that_restarts_in_each_split_links_no_splits(run_discovery):
    names = [
        f"{split}/{patient}_{i}.png"
        for split in ("train", "test")
        for patient in range(1, 7)
        for i in range(4)
    ]
    assert get_partition(run_discovery(names)) == BY_PATIENT


def test_patient_is_one_group_across_classes_and_splits(run_discovery):
    names = [*make_names("train/{label}/{label}-{mrn}-{number}.png"), "test/malignant/malignant-48211-1.png"]
    assert get_partition(run_discovery(names)) == [*BY_PATIENT, 0]


def test_sequence_column_groups_the_copies_in_another_format(run_discovery):
    names = [f"{suffix.upper()}/{index}.{suffix}" for suffix in ("tif", "png") for index in range(48)]
    table = "image,sequence_id\n" + "".join(f"TIF/{index}.tif,{index // 4}\n" for index in range(48))
    assert get_partition(run_discovery(names, {"t.csv": table})) == BY_PATIENT * 2


@pytest.mark.parametrize(
    "heading",
    [
        "anon_patient_id",
        "PatientID_hashed",
        "pat_id",
        "Subject No",
        "patient_hash",
        "video",
        "StudyInstanceUID",
        "exam_id",
    ],
)
def test_id_headings_are_recognized(run_discovery, heading):
    result = discover_columns(
        run_discovery, {heading: lambda i: f"X{i // 4}", "lesion_id": lambda i: f"L{i}"}
    )
    assert get_partition(result) == BY_PATIENT


@pytest.mark.parametrize("heading", ["patient_age", "age_group", "sequence", "site_id", "lesion_size"])
def test_property_headings_are_not_ids(run_discovery, heading):
    assert get_partition(discover_columns(run_discovery, {heading: lambda i: 10 + i // 4})) == UNGROUPED


def test_groups_are_connected_components_of_all_sources(run_discovery):
    columns = {"patient_id": lambda i: f"P{i // 4}" * (i % 4 in (1, 2)), "lesion_id": lambda i: f"L{i // 2}"}
    assert get_partition(discover_columns(run_discovery, columns)) == BY_PATIENT


def test_equal_values_in_different_columns_are_different_groups(run_discovery):
    columns = {
        "patient_id": lambda i: i // 4 if i < 24 else "",
        "lesion_id": lambda i: i // 4 - 6 if i >= 24 else "",
    }
    assert get_partition(discover_columns(run_discovery, columns)) == BY_PATIENT


def test_equal_patient_ids_in_two_tables_are_one_group(run_discovery):
    tables = {"train.csv": "image,Patient ID\n1.png,7\n2.png,8", "test.csv": "image,patientid\n3.png,007"}
    assert get_partition(run_discovery(["1.png", "2.png", "3.png"], tables)) == [0, 1, 0]


@pytest.mark.parametrize(
    "placeholder", ["ANONYMOUS", "Unknown", "n/a", "not available", "-", "0", "-1", "9999"]
)
def test_placeholder_ids_identify_nobody(run_discovery, placeholder):
    result = discover_columns(run_discovery, {"patient_id": lambda i: i // 4 + 1 if i < 32 else placeholder})
    assert result["group"] == [str(i // 4 + 1) for i in range(32)] + [None] * 16


def test_value_that_most_images_have_is_dropped_from_its_column(run_discovery):
    result = discover_columns(run_discovery, {"patient_id": lambda i: f"P{i // 4}" if i < 16 else "pending"})
    assert result["group"] == [f"P{i // 4}" for i in range(16)] + [None] * 32


def test_patient_with_most_of_the_images_stays_one_group(run_discovery):
    patients = ["P1"] * 28 + ["P2"] * 10 + ["P3"] * 10
    assert discover_columns(run_discovery, {"patient_id": patients.__getitem__})["group"] == patients


@pytest.mark.parametrize(
    "get_cell",
    [
        lambda i: 7,
        lambda i: (i + 2) // 4,
        lambda i: i % 4 + 1,
        lambda i: i // 12 + 1,
        lambda i: "uv"[i // 24],
    ],
    ids=["constant", "chain", "counter per patient", "cohort", "class"],
)
def test_implausible_column_is_rejected_and_the_patients_remain(run_discovery, get_cell):
    result = discover_columns(run_discovery, {"lesion_id": get_cell, "patient_id": lambda i: i // 4})
    assert get_partition(result) == BY_PATIENT


def test_configured_column_is_the_only_source_and_is_never_rejected(run_discovery):
    columns = {"ward": lambda i: "uv"[i // 40], "patient_id": lambda i: i % 12}
    result = discover_columns(run_discovery, columns, "{mrn}_{number}.png", group_column="ward")
    assert result["group"] == ["u"] * 40 + ["v"] * 8
