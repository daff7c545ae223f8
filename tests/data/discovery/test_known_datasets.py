"""Minimal versions of published layouts, with synthetic rows."""

SPLITS = {"Training": 1, "Validation": 2, "Test_v2": 3}


def test_isic_2016_codes_map_to_class_names(run_discovery):
    images = [f"ISBI2016_ISIC_Part1_{s}_Data/ISIC_000000{n}.jpg" for n, s in enumerate(("Training", "Test"))]
    masks = [name.replace("Data", "GroundTruth").replace(".jpg", "_Segmentation.png") for name in images]
    tables = {
        "ISBI2016_ISIC_Part3_Training_GroundTruth.csv": "ISIC_0000000,benign\n",
        "ISBI2016_ISIC_Part3_Test_GroundTruth.csv": "ISIC_0000001,1.0\n",
    }
    result = run_discovery(images + masks, tables)
    assert (result["label"], result["mask"], result["split"]) == (
        ["benign", "malignant"],
        masks,
        ["train", "test"],
    )


def test_isic_2017_all_zero_row_is_nevus(run_discovery):
    images = [f"ISIC-2017_{split}_Data/ISIC_{n}.jpg" for split, n in SPLITS.items()]
    masks = [f"ISIC-2017_{split}_Part1_GroundTruth/ISIC_{n}_segmentation.png" for split, n in SPLITS.items()]
    tables = {"ISIC-2017_Training_Data/metadata.csv": "image_id,age_approximate,sex\nISIC_1,55,female"}
    for (split, n), cells in zip(SPLITS.items(), ("0.0,0.0", "1.0,0.0", "0.0,1.0"), strict=True):
        tables[f"ISIC-2017_{split}_Part3_GroundTruth.csv"] = (
            f"image_id,melanoma,seborrheic_keratosis\nISIC_{n},{cells}"
        )
    result = run_discovery(
        images + masks + [name.replace(".jpg", "_superpixels.png") for name in images], tables
    )
    assert result["label"] == ["nevus", "melanoma", "seborrheic_keratosis"]
    assert (result["mask"], result["split"]) == (masks, ["train", "val", "test"])
    assert not result.warnings


def test_isic_2018_reads_one_hot_labels_and_lesion_groups(run_discovery):
    images = [f"ISIC2018_Task3_{s}_Input/ISIC_{n}.jpg" for n, s in enumerate(("Training", "Test"))]
    tables = {
        "ISIC2018_Task3_Training_GroundTruth/labels.csv": "image,MEL,NV\nISIC_0,1,0",
        "ISIC2018_Task3_Test_GroundTruth/labels.csv": "image,MEL,NV\nISIC_1,0,1",
        "Training_LesionGroupings.csv": "image,lesion_id,diagnosis_confirm_type\nISIC_0,L1,histo",
    }
    result = run_discovery(images, tables)
    assert (result["label"], result["group"]) == (["MEL", "NV"], ["L1", None])
    assert not result.warnings


def test_isic_2019_excludes_the_unknown_class(run_discovery):
    table = "image,MEL,SCC,UNK,score_weight,validation_weight\n"
    table += "ISIC_1,1,0,0,1.0,0.0\nISIC_2_downsampled,0,0,1,1.0,1.0"
    result = run_discovery(
        ["ISIC_1.jpg", "ISIC_2_downsampled.jpg"], {"ISIC_2019_Test_GroundTruth.csv": table}
    )
    assert result["label"] == ["MEL", "UNK"]
    assert [bool(reason) for reason in result["left_out"]] == [False, True]


def test_ham10000_reads_table_without_extension(run_discovery):
    images = [f"HAM10000_images_part_{n}/ISIC_{n}.jpg" for n in (1, 2)]
    masks = [f"HAM10000_segmentations_lesion_tschandl/ISIC_{n}_segmentation.png" for n in (1, 2)]
    table = "lesion_id,image_id,dx,dx_type,age,dataset\nH_1,ISIC_1,nv,histo,5.0,a\nH_2,ISIC_2,mel,histo,,b"
    result = run_discovery(images + masks, {"HAM10000_metadata": table})
    assert (result["label"], result["group"], result["mask"]) == (["nv", "mel"], ["H_1", "H_2"], masks)
    assert not result.warnings


def test_ph2_reads_clinical_diagnosis_and_lesion_masks(run_discovery):
    ids = ("IMD002", "IMD003")
    images = [f"PH2 Dataset images/{n}/{n}_Dermoscopic_Image/{n}.bmp" for n in ids]
    masks = [f"PH2 Dataset images/{n}/{n}_lesion/{n}_lesion.bmp" for n in ids]
    regions = ["PH2 Dataset images/IMD002/IMD002_roi/IMD002_R1_Label4.bmp"]
    table = (
        "||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Streaks ||  Colors ||\n"
        "|| IMD002 ||                        ||                  1 ||         0 |       A ||    3  4 ||\n"
        "|| IMD003 ||       Nodular Melanoma ||                  2 ||         2 |       P ||       5 ||\n"
        "\nKey:\n  Clinical Diagnosis:\n    0 - first, 1 - second;\n    2 - third.\n"
    )
    workbook_as_text = (
        "Image Name,Histological Diagnosis,Common Nevus,Atypical Nevus,Melanoma,White\n"
        "IMD002,,,X,,X\nIMD003,x,,,X,"
    )
    for tables in (
        {"PH2_dataset.txt": table},
        {"PH2_dataset.txt": table, "PH2_dataset.csv": workbook_as_text},
    ):
        result = run_discovery(images + masks + regions, tables)
        assert [label.lower() for label in result["label"]] == ["atypical nevus", "melanoma"]
        assert result["mask"] == masks
        assert not result.warnings


def test_covidx_ct_reads_labels_patients_and_splits(run_discovery):
    names = ["NCP_7_20_0001.png", "NCP_7_21_0002.png", "LIDC-IDRI-0009-1.3.6-0040.png", "study_0004-0011.png"]
    tables = {
        "train_COVIDx_CT-3A.txt": f"{names[0]} 2 0 1 512 400\n{names[1]} 2 9 8 500 404\n",
        "val_COVIDx_CT-3A.txt": f"{names[2]} 0 3 1 512 400\n",
        "test_COVIDx_CT-3A.txt": f"{names[3]} 1 3 1 512 400\n",
    }
    metadata = "patient id,source,finding,verified finding\nNCP_7,a,COVID-19,Yes\nLIDC-IDRI-0009,b,Normal,No"
    for extra in ({}, {"metadata.csv": metadata}):
        result = run_discovery([f"3A_images/{name}" for name in names], tables | extra)
        assert result["label"] == ["COVID-19", "COVID-19", "Normal", "Pneumonia"]
        assert result["group"] == ["NCP_7", "NCP_7", "LIDC-IDRI-0009", "study_0004"]
        assert result["split"] == ["train", "train", "val", "test"]


def test_messidor_reads_retinopathy_grade(run_discovery):
    header = "Image name,Ophthalmologic department,Retinopathy grade,Risk of macular edema\n"
    tables = {
        f"Base1{n}/Annotation_Base1{n}.csv": f"{header}2005_{n}_PP.tif,Service {n},{n},0" for n in (1, 2)
    }
    result = run_discovery([f"Base1{n}/2005_{n}_PP.tif" for n in (1, 2)], tables)
    assert (result["label"], result["group"], result["split"]) == (["1", "2"], [None] * 2, [None] * 2)
    assert not result.warnings


def test_ddr_excludes_ungradable_images_and_other_tasks(run_discovery):
    grades = {"train": 0, "valid": 5, "test": 4}
    images = [f"DR_grading/{split}/007-000{grade}-000.jpg" for split, grade in grades.items()]
    tables = {
        f"DR_grading/{split}.txt": f"007-000{grade}-000.jpg {grade}\n" for split, grade in grades.items()
    }
    result = run_discovery([*images, "lesion_segmentation/train/image/007-0000-000.jpg"], tables)
    assert (result["label"], result["split"]) == (list("054"), ["train", "val", "test"])
    assert [bool(reason) for reason in result["left_out"]] == [False, True, False]


def test_idrid_reuses_names_between_its_splits(run_discovery):
    header = "Image name,Retinopathy grade,Risk of macular edema ,,,\r\n"
    tables = {
        "2. Groundtruths/a. IDRiD_Disease Grading_Training Labels.csv": header + "IDRiD_001,3,2,,,\r\n",
        "2. Groundtruths/b. IDRiD_Disease Grading_Testing Labels.csv": header + "IDRiD_001,4,0,,,\r\n",
    }
    result = run_discovery(
        [f"1. Original Images/{s} Set/IDRiD_001.jpg" for s in ("a. Training", "b. Testing")], tables
    )
    assert (result["label"], result["split"]) == (["3", "4"], ["train", "test"])
