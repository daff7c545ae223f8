import pytest


@pytest.mark.parametrize("wrapper", ["", "data/", "Skin test set/", "Lung Segmentation/v2/"])
@pytest.mark.parametrize(
    "directories",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("training_set", "valid", "test_set"),
        ("TrainImages", "dev", "hold-out"),
        ("seg_train", "seg_val", "seg_test"),
    ],
)
def test_directories_give_splits_and_classes(run_discovery, wrapper, directories):
    result = run_discovery(
        [f"{wrapper}{split}/{label}/1.png" for split in directories for label in ("NA", "non-COVID")]
    )
    assert result["split"] == ["train", "train", "val", "val", "test", "test"]
    assert result["label"] == ["NA", "non-COVID"] * 3
    assert result["id"][0] == f"{directories[0]}/NA/1"
    assert not result.warnings


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["a/train/1.png", "a/test/1.png", "b/train/1.png"], ["a", "a", "b"]),
        (
            ["train/Covid/1.png", "train/Covid/2.png", "test/COVID/1.png", "test/b/1.png"],
            ["Covid"] * 3 + ["b"],
        ),
        (["train_a/1.png", "train_b/1.png", "test_a/2.png", "test_b/2.png"], ["a", "b", "a", "b"]),
        (["a/images/1.png", "b/images/1.png"], ["a", "b"]),
        (["0/1.png", "1/1.png"], ["0", "1"]),
        (["label_0/1.png", "label_1/1.png"], ["label_0", "label_1"]),
        (["lesion/1.png", "normal/1.png"], ["lesion", "normal"]),
        (["lesion/lesion_1.png", "normal/normal_1.png"], ["lesion", "normal"]),
        (["with_mask/1.png", "without_mask/1.png"], ["with_mask", "without_mask"]),
        (
            ["ALL/1.png", "Base of tongue/1.png", "Ground glass/1.png"],
            ["ALL", "Base of tongue", "Ground glass"],
        ),
        (["Type A/1.png", "Type B/1.png"], ["Type A", "Type B"]),
        (["a/1.png", "a/more/2.png", "b/1.png"], ["a", "a", "b"]),
        (["be\u0301nin/1.png", "黑色素瘤/1.png"], ["bénin", "黑色素瘤"]),
        (["preview.png", "a/1.png", "b/2.png", "unlabelled/3.png"], [None, "a", "b", None]),
        (["train/a/1.png", "train/b/2.png", "test/3.png"], ["a", "b", None]),
        (["vasc/1.png", "vasc/2.png"], ["vasc", "vasc"]),
        (["train/vasc/1.png", "test/vasc/2.png"], ["vasc", "vasc"]),
        (["images/1.png", "images/2.png"], [None, None]),
        (["images_part_1/1.png", "images_part_2/2.png"], [None, None]),
    ],
)
def test_class_names_are_read_from_directories(run_discovery, names, labels):
    assert run_discovery(names)["label"] == labels


@pytest.mark.parametrize(
    "path", ["{label}/patient_{n}/{i}.png", "P0{n}/{label}/{i}.png", "{label}/pat{n}_{i}.png"]
)
def test_patients_are_groups_and_not_classes(run_discovery, path):
    result = run_discovery(
        [path.format(label=label, n=n, i=i) for n, label in enumerate("aab") for i in (1, 2)]
    )
    assert result["label"] == list("aaaabb")
    groups = result["group"]
    assert groups[::2] == groups[1::2] and len(set(groups)) == 3


def test_two_class_levels_give_error_with_both_options(run_discovery):
    outer, inner = run_discovery(
        [f"{site}/{label}/1.png" for site in ("east", "west") for label in "ab"]
    ).apply_suggestions()
    assert outer["label"] == ["east", "east", "west", "west"]
    assert inner["label"] == list("abab")


def test_patterns_find_labels_and_groups_in_names(run_discovery):
    result = run_discovery(
        ["x/cat.A1.png", "x/dog.B1.png"], label_pattern=r"^[a-z]+", group_pattern=r"\.([A-Z])"
    )
    assert (result["label"], result["group"]) == (["cat", "dog"], ["A", "B"])


def test_labels_can_be_merged_and_excluded(run_discovery):
    names = ["a/1.png", "b/2.png", "c/3.png", "Ungradable/4.png"]
    result = run_discovery(names, rename_labels={"B": "a"}, leave_out="c")
    assert result["label"] == ["a", "a", "c", "Ungradable"]
    assert [bool(reason) for reason in result["left_out"]] == [False, False, True, True]


def test_ids_are_unique(run_discovery):
    assert run_discovery(["a/1.png", "a/1.jpg", "a/2.png", "b/2.png"])["id"] == [
        "a/1.png",
        "a/1.jpg",
        "a/2",
        "b/2",
    ]


def test_files_without_extension_are_detected_by_content(run_discovery):
    dicom = bytes(128) + b"DICM"
    result = run_discovery([], {"IM0001": dicom, "1.2.840.77": dicom, "DICOMDIR": dicom, "LICENSE": "text"})
    assert result["image"] == ["IM0001", "1.2.840.77"]


def test_no_images_is_an_error_that_mentions_volumes(run_discovery):
    result = run_discovery(["scan.nii.gz", "notes.txt"])
    assert [error.kind for error in result.errors] == ["no_images"]
    assert result.warnings["unsupported"].files == ["scan.nii.gz"]


def test_all_invalid_params_are_reported_together(run_discovery):
    params = {
        "masks": "nowhere",
        "labels": "x.csv",
        "mask_suffix": "_q",
        "label_column": "dx",
        "leave_out": "z",
    }
    messages = [error.message for error in run_discovery(["a/1.png", "b/2.png"], **params).errors]
    assert sorted(message.partition(":")[0] for message in messages) == sorted(
        f"data.{key}" for key in params
    )


@pytest.mark.parametrize(("third", "expected"), [("test", ["val", "test"]), ("val", ["test", "val"])])
def test_eval_directory_is_the_remaining_split(run_discovery, third, expected):
    assert run_discovery([f"{name}/a/1.png" for name in ("eval", third, "train")])["split"] == [
        *expected,
        "train",
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["TR/1.png", "TS/2.png"],
        ["train/TR/1.png", "test/TS/2.png"],
        ["TR/patient1/1.png", "TS/patient2/2.png"],
        ["TR/1.png", "TS/2.png", "MR/3.png"],
    ],
)
def test_tr_and_ts_are_classes_if_nothing_else_is(run_discovery, names):
    result = run_discovery(names)
    assert result["label"][:2] == ["TR", "TS"]
    assert result["split"][:2] == (["train", "test"] if "train" in names[0] else [None, None])


@pytest.mark.parametrize(
    "path",
    ["{short}/{label}", "{upper}/{label}", "{label}/{short}", "images{upper}/{label}", "{short}_{label}"],
)
def test_tr_and_ts_are_splits_beside_classes(run_discovery, path):
    directories = [path.format(short=s, upper=s.upper(), label=label) for s in ("tr", "ts") for label in "ab"]
    result = run_discovery([f"{directory}/1.png" for directory in directories])
    assert (result["label"], result["split"]) == (list("abab"), ["train", "train", "test", "test"])


def test_tr_and_ts_with_masks_give_error_with_both_options(run_discovery):
    names = ["TR/1.png", "TS/2.png", "TR/1_mask.png", "TS/2_mask.png"]
    as_classes, as_splits = run_discovery(names).apply_suggestions()
    assert (as_classes["label"], as_classes["split"]) == (["TR", "TS"], [None, None])
    assert (as_splits["label"], as_splits["split"]) == ([None, None], ["train", "test"])


def test_jpeg_2000_and_netpbm_files_are_images(run_discovery):
    names = [f"a/{index}.{suffix}" for index, suffix in enumerate(["jp2", "J2K", "jpx", "pbm", "pnm"])]
    contents = {"b/scan": b"\0\0\0\x0cjP  \r\n", "b/scan2.img": bytes(128) + b"DICM"}
    assert run_discovery(names, contents)["image"] == [*names, *contents]


def test_every_file_is_used_or_listed_with_a_reason(run_discovery):
    reasons = {
        "a/1.json": "supported format",
        "README.md": "supported format",
        "todo.txt": "refer to no image",
        "thumbs/1.png": "data.ignore",
        "a/1_superpixels.png": "auxiliary",
        "a/1_seg.png": "data.mask_suffix",
    }
    result = run_discovery(["a/1.png", "a/1_mask.png", *reasons], ignore="thumbs", mask_suffix="_mask")
    assert sorted(result.get_listed_files("unused_files")) == sorted(reasons)
    for name, reason in reasons.items():
        assert [reason in finding.message for finding in result.findings if name in finding.files] == [True]
