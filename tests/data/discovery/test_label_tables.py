from io import BytesIO

import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from medswarm.data.discovery.table_reader import read_sheets

IMAGES = ["images/001.png", "images/002.png", "images/003.png"]
LABELS = ["NA", "None", "bénin"]
BASE_TABLE = "image,label\n001,NA\n002,None\n003,bénin\n"


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer := BytesIO())
    return buffer.getvalue()


TABLE_VARIANTS = {
    "plain": BASE_TABLE,
    **{f"separator {s!r}": BASE_TABLE.replace(",", s) for s in (";", "\t", "|", " ", "   ", ", ", " ; ")},
    **{f"line end {end!r}": BASE_TABLE.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",,\n,,,\n")},
    **{encoding: BASE_TABLE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "no header": BASE_TABLE.partition("\n")[2],
    "title": "Clinic export, 2024\n\n" + BASE_TABLE,
    "title and no header": "Clinic export\n" + BASE_TABLE.partition("\n")[2],
    "title and spaces": "Study labels 2024\n" + BASE_TABLE.partition("\n")[2].replace(",", " "),
    "sep line": "sep=;\n" + BASE_TABLE.replace(",", ";"),
    "footer": BASE_TABLE + "\nExported by the clinic\n",
    "uppercase headings": BASE_TABLE.replace("image,label", " Image ID , DIAGNOSIS "),
    "foreign headings": BASE_TABLE.replace("image,label", "Bild,Befund"),
    "no zeros": BASE_TABLE.replace("00", ""),
    "floats": "id,label\n1.0,NA\n2.0,None\n3.0,bénin",
    "other extension": "file,class\n001.JPG,NA\n002.JPG,None\n003.JPG,bénin",
    "paths": 'y,path\nNA,C:\\study\\images\\001.png\nNone,./images/002.png\nbénin,"/x, y/003.png"',
    "pandas index": ",name,label,age\n1,003,bénin,2\n2,001,NA,3\n3,002,None,1",
    "name and number": "image,label,label_id\n001,NA,2\n002,None,3\n003,bénin,1",
    "repeated row": BASE_TABLE + "001,NA\n",
    "one-hot": "image,NA,None,bénin,unused\n001,1.0,0.0,0,0\n002,0,1,0,0\n003,0,0,1,0",
    "one-hot with decimal commas": "image;NA;None;bénin\n001;1,0;0,0;0,0\n002;0,0;1,0;0,0\n003;0,0;0,0;1,0",
    "one-hot and comments": "image,NA,None,bénin,aside\n001,1E+00,0E-01,0,\n002,0,1,0,blurred\n003,0,0,1,",
    "dummies": "image,dx_NA,dx_None,dx_bénin\n1,True,False,False\n2,False,True,False\n3,False,False,True",
    "workbook": make_workbook(all=[["Title"], [], ["image", "label"], [1, "NA"], [2, "None"], [3, "bénin"]]),
}


@pytest.mark.parametrize("table", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_table_format_does_not_change_labels(run_discovery, table):
    result = run_discovery(IMAGES, {"labels.csv": table})
    assert result["label"] == LABELS
    assert not result.warnings


def test_space_separated_cells_may_contain_spaces(run_discovery):
    table = "a (1).png Viral Pneumonia\na (2).png Normal\n"
    assert run_discovery(["a (1).png", "a (2).png"], {"list.txt": table})["label"] == [
        "Viral Pneumonia",
        "Normal",
    ]


def test_spellings_of_one_class_are_one_class(run_discovery):
    assert run_discovery(IMAGES, {"t.csv": "id,dx\n1,Nevus\n2,nevus \n3,nevus"})["label"] == ["nevus"] * 3


def test_unmatched_rows_and_images_are_reported(run_discovery):
    result = run_discovery(IMAGES, {"t.csv": "000,b\n001,a\n002,\n009,b"})
    assert result["label"] == ["a", None, None]
    assert result.warnings["unpaired_row"].files == ["t.csv", "000", "009"]
    assert result.warnings["unlabelled_image"].files == IMAGES[1:]


def test_ids_that_differ_only_in_zeros_stay_apart(run_discovery):
    result = run_discovery(["01.png", "001.png", "002.png"], {"t.csv": "id,label\n001,a\n01,b\n02,c\n002,d"})
    assert result["label"] == ["b", "a", "d"]


def test_groups_and_splits_come_from_a_table_without_labels(run_discovery):
    table = "image,lesion_id,Patient ID,subset\n001,x,7,Training\n002,y,7.0,valid\n003,z,NA,TEST"
    result = run_discovery(IMAGES, {"labels.csv": BASE_TABLE, "meta.csv": table})
    assert (result["label"], result["group"]) == (LABELS, ["7", "7", "z"])
    assert result["split"] == ["train", "val", "test"]


@pytest.mark.parametrize(
    "tables",
    [
        {"train.txt": "001.png\n002.png", "test.txt": "003.png"},
        {"all.xlsx": make_workbook(Train=[["image"], ["001"], ["002"]], Test=[["image"], ["003"]])},
        {"split.csv": "image,is_test\n001,0\n002,0\n003,1"},
        {"split.csv": "001,train\n002,train\n003,test"},
    ],
)
def test_splits_are_read_from_lists_sheets_and_columns(run_discovery, tables):
    result = run_discovery(IMAGES, tables)
    assert (result["split"], result["label"]) == (["train", "train", "test"], [None] * 3)


@pytest.mark.parametrize("path", ["P{}/{}.png", "P{}_{}.png"])
def test_patient_row_applies_to_all_patient_images(run_discovery, path):
    result = run_discovery(
        [path.format(p, n) for p in (1, 2) for n in (1, 2)], {"t.csv": "patient,grade\nP1,2\nP2,1"}
    )
    assert (result["label"], result["group"]) == (list("2211"), ["P1", "P1", "P2", "P2"])


def test_other_columns_resolve_equal_file_names(run_discovery):
    table = "patient,file,label\np1,1.png,a\np2,1.png,b\np1,2.png,c"
    assert run_discovery(["p1/1.png", "p2/1.png", "p1/2.png"], {"t.csv": table})["label"] == list("abc")


def test_group_column_of_cases_and_controls_is_the_label(run_discovery):
    result = run_discovery(IMAGES, {"t.csv": "image,age,group\n001,50,control\n002,60,case\n003,70,case"})
    assert (result["label"], result["group"]) == (["control", "case", "case"], [None] * 3)


def test_notes_and_metadata_are_not_labels(run_discovery):
    notes = {
        "todo.txt": "001.png is blurry",
        "README.txt": "001 x\n002 y",
        "m.csv": "id,image,x,y\n7,1,5,5\n8,2,5,6\n9,3,6,5",
    }
    assert run_discovery(IMAGES, notes)["label"] == [None] * 3


def test_two_label_columns_give_error_with_both_options(run_discovery):
    first, second = run_discovery(
        IMAGES, {"t.csv": "id,label,diagnosis\n1,a,x\n2,a,y\n3,b,y"}
    ).apply_suggestions()
    assert (first["label"], second["label"]) == (list("aab"), list("xyy"))


def test_several_positives_in_a_row_give_error_with_options(run_discovery):
    first, second = run_discovery(IMAGES, {"t.csv": "id,edema,mass\n1,1,1\n2,0,1\n3,0,0"}).apply_suggestions()
    assert (first["label"], second["label"]) == (list("100"), list("110"))


def test_all_zero_rows_form_a_class_with_a_warning(run_discovery):
    result = run_discovery(IMAGES, {"t.csv": "id,a,b\n1,1.000e+00,0\n2,0,1\n3,0,0"})
    assert result["label"] == ["a", "b", "other"]
    assert list(result.warnings) == ["unmarked_rows"]


def test_invalid_one_hot_cell_is_reported(run_discovery):
    (error,) = run_discovery(
        [*IMAGES, "images/4.png"], {"t.csv": "id,a,b,c\n1,1,0,0\n2,0,1,0\n3,0,0,1\n4,l,0,0"}
    ).errors
    assert "row of 4 holds 'l'" in error.message


def test_conflicting_tables_give_error_with_both_options(run_discovery):
    new, old = run_discovery(
        IMAGES, {"a.csv": BASE_TABLE, "b.csv": BASE_TABLE.replace("NA", "x")}
    ).apply_suggestions()
    assert (new["label"][0], old["label"][0]) == ("x", "NA")


def test_numeric_and_named_labels_give_error_with_mapping(run_discovery):
    (result,) = run_discovery(
        IMAGES, {"train.csv": "001,sick\n002,well", "test.csv": "003,0"}
    ).apply_suggestions()
    assert result["label"] == ["sick", "well", "sick"]


@pytest.mark.parametrize(("field", "one", "other"), [("label", "a", "b"), ("split", "train", "test")])
def test_table_and_directory_conflict_gives_error_with_both_options(run_discovery, field, one, other):
    names = [f"{one}/1.png", f"{one}/2.png", f"{other}/3.png"]
    table, directories = run_discovery(
        names, {"t.csv": f"id,{field}\n1,{one}\n2,{other}\n3,{other}"}
    ).apply_suggestions()
    assert (table[field], directories[field]) == ([one, other, other], [one, one, other])


def test_directories_label_images_missing_from_the_table(run_discovery):
    result = run_discovery(["sick/1.png", "well/2.png", "well/3.png"], {"t.csv": "id,label\n1,1\n2,0"})
    assert result["label"] == list("100")


def test_id_matching_two_images_gives_error_with_both_options(run_discovery):
    result = run_discovery(["big/1.png", "small/1.png"], {"t.csv": "image,label\n1,a"})
    assert [one["image"] for one in result.apply_suggestions()] == [["small/1.png"], ["big/1.png"]]


@pytest.mark.parametrize(
    ("table", "kind"),
    [
        (BASE_TABLE + "001,x", "conflicting_labels"),
        ("image,label\nx,a\ny,b", "unpaired_table"),
        (BASE_TABLE.replace("None", '"None'), "ambiguous_labels"),
        ("", "unpaired_table"),
        (b"PK\x03\x04 cut short", "unreadable_table"),
        ("image,label,split\n001,a,1\n002,b,2", "ambiguous_split"),
    ],
)
def test_invalid_table_gives_error_with_its_name(run_discovery, table, kind):
    (error,) = run_discovery(IMAGES, {"t.csv": table}).errors
    assert error.kind == kind and "t.csv" in error.message


def test_params_name_the_table_and_its_columns(run_discovery):
    tables = {"labels.csv": BASE_TABLE, "mine.dat": "a,b,c,d\n1,3,u,p\n2,2,v,q\n3,1,w,q"}
    result = run_discovery(IMAGES, tables, labels="mine.dat", id_column="B", label_column=3, group_column="d")
    assert (result["label"], result["group"]) == (list("wvu"), list("qqp"))


def test_blank_patient_is_inferred_from_the_lesion(run_discovery):
    table = "image,patient_id,lesion_id\n1.png,,L1\n2.png,P1,L1\n3.png,,L2\n"
    assert run_discovery(["1.png", "2.png", "3.png"], {"meta.csv": table})["group"] == ["P1", "P1", "L2"]


def test_patient_directories_merge_lesions(run_discovery):
    names = ["patient1/1.png", "patient1/2.png", "patient2/3.png"]
    table = {"meta.csv": "image,lesion_id\n1.png,L1\n2.png,L2\n3.png,L3\n"}
    assert run_discovery(names, table)["group"] == ["patient1", "patient1", "patient2"]
    assert run_discovery(names, table, group_column="lesion_id")["group"] == ["L1", "L2", "L3"]


def read_columns(run_discovery, header, get_cells):
    """Discover 12 images with a table whose row for image `index` ends in `get_cells(index)`."""
    rows = [f"{index}.png,{','.join(map(str, get_cells(index)))}" for index in range(12)]
    table = "\n".join([f"image,{header}", *rows])
    return run_discovery([f"{index}.png" for index in range(12)], {"labels.csv": table})


@pytest.mark.parametrize(
    "codes",
    [("H35.01", "H35.1", "x"), ("A01", "A1", "A001"), ("2.05", "2.5", "3"), ("250.0", "250.00", "250.1")],
)
def test_codes_that_differ_in_zeros_are_different_classes(run_discovery, codes):
    assert read_columns(run_discovery, "label", lambda i: [codes[i % 3]])["label"] == list(codes) * 4


def test_zero_padding_of_a_plain_number_is_ignored(run_discovery):
    spellings = ["grade 1", "grade 1", "Grade 01", "2", "2", "02"]
    result = read_columns(run_discovery, "label", lambda i: [spellings[i % 6]])
    assert set(result["label"]) == {"grade 1", "2"}


@pytest.mark.parametrize(
    "heading", ["No Finding", "Other diagnosis", "Target", "Lung Lesion", "Lesion", "Normal study"]
)
def test_one_hot_heading_with_a_keyword_is_a_class(run_discovery, heading):
    result = read_columns(
        run_discovery, f"Edema,Mass,{heading}", lambda i: [int(i % 3 == k) for k in range(3)]
    )
    assert result["label"] == ["Edema", "Mass", heading] * 4


@pytest.mark.parametrize("heading", ["quality_grade", "Image Quality Class", "noise_level"])
def test_disease_column_outranks_quality_column(run_discovery, heading):
    result = read_columns(run_discovery, f"melanoma,{heading}", lambda i: [i % 2, ("good", "poor")[i // 6]])
    assert result["label"] == list("01") * 6


@pytest.mark.parametrize("header", ["ulcer,quality_grade", "ulcer,smoking_level", "melanoma,stage"])
def test_graded_column_beside_a_possible_label_gives_error_with_both_options(run_discovery, header):
    graded, binary = read_columns(run_discovery, header, lambda i: [i % 2, "uv"[i // 6]]).apply_suggestions()
    assert (graded["label"], binary["label"]) == (["u"] * 6 + ["v"] * 6, list("01") * 6)


@pytest.mark.parametrize("header", ["dilated,dr_grade", "dilated,grade", "age,quality_grade"])
def test_graded_column_without_a_likelier_candidate_is_the_label(run_discovery, header):
    assert read_columns(run_discovery, header, lambda i: [i % 2, i % 3])["label"] == list("012") * 4


def test_split_abbreviations_are_labels_unless_the_heading_names_a_split(run_discovery):
    result = read_columns(run_discovery, "valve,set", lambda i: [("TR", "TS")[i % 2], ("tr", "ts")[i // 9]])
    assert (result["label"], result["split"]) == (["TR", "TS"] * 6, ["train"] * 9 + ["test"] * 3)


@pytest.mark.parametrize("missing", ["images/001.jpg", "old/001.png", "1.png"])
def test_exact_file_name_outranks_a_near_match(run_discovery, missing):
    table = f"file,label\n{missing},x\nimages/001.png,a\nimages/002.png,b\nimages/003.png,a"
    result = run_discovery(IMAGES, {"t.csv": table})
    assert result["label"] == list("aba")
    assert result.warnings["unpaired_row"].files == ["t.csv", missing]


def decode_label(label, encoding):
    (grids,) = read_sheets("t.csv", f"image,label\n1.png,{label}\n".encode(encoding)).values()
    return next(iter(grids))[1][1]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.text("abe5≤≥µ°±éèÉñüßøçÃÂ€œ黑色яő", min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_tables_round_trip(label, encoding):
    assert decode_label(label, encoding) == label


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("abe5µ°±éèÉñüßøç€œ", min_size=1, max_size=4))
def test_windows_1252_tables_round_trip(label):
    assume("\ufffd" in label.encode("cp1252").decode(errors="replace"))  # valid UTF-8 takes precedence
    assert decode_label(label, "cp1252") == label


def test_run_length_masks_are_not_read_as_labels(run_discovery):
    table = "ImageId,EncodedPixels\n1,-1\n2,-1\n3,16 5 72 10 68 14 65 16 63 18\n"
    (error,) = run_discovery(["1.png", "2.png", "3.png"], {"train.csv": table}).errors
    assert "run-length masks" in error.message
