import pytest


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("x{}.jpg", "x{}_mask.png"),
        ("x{}.jpg", "X{}-Segmentation.PNG"),
        ("x{}.bmp", "x{}_lesion.bmp"),
        ("x{}.jpg", "x{}.mask.png"),
        ("x{}.jpg", "x{}.jpg_mask.png"),
        ("x{}.jpg", "x{}Mask.png"),
        ("x{}.jpg", "mask_x{}.png"),
        ("x{}.jpg", "x{}_ground_truth.png"),
        ("a ({}).png", "a ({})_mask.png"),
        ("lesion_{}.jpg", "lesion_{}_mask.png"),
        ("lesion{}.jpg", "masks/lesion{}.png"),
        ("x{}_lesion.jpg", "x{}_lesion_mask.png"),
        ("x{}_image.png", "x{}_label.png"),
        ("img_00{}.png", "mask_{}.png"),
        ("images/{}.jpg", "masks/{}.png"),
        ("images/{}.jpg", "labels/{}.png"),
        ("images/{}.jpg", "Ground Truth/{}.png"),
        ("images/x{}.jpg", "masks/x{}_tumour.png"),
        ("Original/{}.tif", "GT/{}.tif"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("imagesTr/c_{}_0000.png", "labelsTr/c_{}.png"),
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.gif"),
        ("segmentation/images/{}.png", "segmentation/masks/{}.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("case{}/images/a.png", "case{}/masks/a.png"),
    ],
)
def test_masks_are_paired(run_discovery, image, mask):
    images, masks = ([pattern.format(n) for n in (1, 2, 3)] for pattern in (image, mask))
    result = run_discovery(images + masks)
    assert (result["image"], result["mask"]) == (images, masks)
    assert result["label"] == [None] * 3
    assert not result.warnings


@pytest.mark.parametrize(
    "path",
    ["{split}/{kind}/{label}", "{kind}/{split}/{label}", "{label}/{split}_{kind}", "{split}/{label}_{kind}"],
)
def test_images_with_equal_stems_get_their_own_masks(run_discovery, path):
    images, masks = (
        [
            path.format(split=split, label=label, kind=kind) + "/1.png"
            for split in ("train", "test")
            for label in "ab"
        ]
        for kind in ("images", "masks")
    )
    result = run_discovery(images + masks)
    assert (result["mask"], result["label"]) == (masks, list("abab"))


def test_mask_of_missing_image_is_not_reassigned(run_discovery):
    images = ["train/images/1.png", "train/images/2.png", "test/images/2.png"]
    result = run_discovery([*images, "test/masks/1.png", "test/masks/2.png"])
    assert result["mask"] == [None, None, "test/masks/2.png"]
    assert result.warnings["unpaired_mask"].files == ["test/masks/1.png"]
    assert result.warnings["unpaired_image"].files == images[:2]


def test_second_mask_is_merged_into_the_first(run_discovery):
    result = run_discovery(["a (1).png", "a (1)_mask.png", "a (1)_mask_1.png"])
    assert result["mask"] == ["a (1)_mask.png"]
    assert result["more_masks"] == [result.warnings["extra_mask"].files] == [["a (1)_mask_1.png"]]


def test_mask_directories_are_merged_only_if_each_is_configured(run_discovery):
    names = ["cxr/1.png", "manual/leftMask/1.png", "manual/rightMask/1.png"]
    assert run_discovery(names, masks="manual").errors[0].kind == "ambiguous_masks"
    assert run_discovery(names, masks=["leftMask", "rightMask"])["masks"] == [names[1:]]


@pytest.mark.parametrize(
    "masks", [("lung masks/1.png", "infection masks/1.png"), ("1_seg.png", "1_mask.png")]
)
def test_two_mask_sets_give_error_with_both_options(run_discovery, masks):
    assert {one["mask"][0] for one in run_discovery(["1.png", *masks]).apply_suggestions()} == set(masks)


@pytest.mark.parametrize("pattern", ["images/{}_tumour.png", "images/{}.png", "outlines/{}.png"])
def test_unmarked_masks_give_error_with_three_options(run_discovery, pattern):
    images, unmarked = ["images/1.jpg", "images/2.jpg"], [pattern.format(1), pattern.format(2)]
    as_masks, as_duplicates, as_images = run_discovery(images + unmarked).apply_suggestions()
    assert as_masks["mask"] == unmarked
    assert as_duplicates["image"] == images
    assert as_images["image"] == images + unmarked


def test_mask_column_pairs_masks(run_discovery):
    table = "image,mask,label\nx/a.png,y/q.png,u\nx/b.png,y/r.png,v\n"
    result = run_discovery(["x/a.png", "x/b.png", "y/q.png", "y/r.png"], {"list.csv": table})
    assert (result["mask"], result["label"]) == (["y/q.png", "y/r.png"], ["u", "v"])
    assert not result.warnings


def test_params_select_image_and_mask_directories(run_discovery):
    result = run_discovery(["a/1.png", "b/1.png", "c/1.png"], images="a", masks="c")
    assert (result["image"], result["mask"]) == (["a/1.png"], ["c/1.png"])


@pytest.mark.parametrize(
    "suffixes",
    [("_1stHO", "_2ndHO"), ("_rater1", "_rater2"), ("-expert_A", "-expert_B"), ("_mask_obs1", "_mask_obs2")],
)
def test_first_observer_is_used_and_the_other_is_offered(run_discovery, suffixes):
    images = ["eye1.jpg", "eye2.jpg"]
    first, second = ([name.replace(".jpg", f"{suffix}.png") for name in images] for suffix in suffixes)
    result = run_discovery(images + first + second)
    assert result["masks"] == [[mask] for mask in first]
    assert result.get_listed_files("unused_files") == second
    assert any(suffixes[1] in finding.message.partition("mask_suffix")[2] for finding in result.findings)
    assert run_discovery(images + first + second, mask_suffix=suffixes[1])["mask"] == second


def test_each_format_gets_its_own_mask_column(run_discovery):
    images, masks = ([f"{s.upper()}/{name}/1.{s}" for s in ("tif", "png")] for name in ("Original", "GT"))
    table = f"tif_image,tif_mask,png_image,png_mask\n{images[0]},{masks[0]},{images[1]},{masks[1]}"
    assert run_discovery(images + masks, {"metadata.csv": table})["mask"] == masks
