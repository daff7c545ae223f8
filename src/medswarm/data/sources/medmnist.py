"""Facts about the 2D MedMNIST datasets, as the `medmnist` package (3.0.2) publishes them."""

import re
from typing import NamedTuple

SIZES = (28, 64, 128, 224)


class MedMnistDataset(NamedTuple):
    summary: str
    is_color: bool
    split_sizes: tuple[int, int, int]  # train, val, test
    class_names: str  # in the order of their numbers, separated by "|"
    md5s: str = ""  # one for each of SIZES; empty for a dataset that is not a download source


_ORGANS = (
    "bladder|femur-left|femur-right|heart|kidney-left|kidney-right|liver|lung-left|lung-right|pancreas|spleen"
)

DATASETS = {
    "pathmnist": MedMnistDataset(
        "Colon histology, 9 classes",
        True,
        (89996, 10004, 7180),
        "adipose|background|debris|lymphocytes|mucus|smooth muscle|normal colon mucosa|cancer-associated "
        "stroma|colorectal adenocarcinoma epithelium",
        "a8b06965200029087d5bd730944a56c1 55aa9c1e0525abe5a6b9d8343a507616 "
        "ac42d08fb904d92c244187169d1fd1d9 2c51a510bcdc9cf8ddb2af93af1eadec",
    ),
    "dermamnist": MedMnistDataset(
        "Dermoscopy, 7 classes",
        True,
        (7007, 1003, 2005),
        "actinic keratoses and intraepithelial carcinoma|basal cell carcinoma|benign keratosis-like "
        "lesions|dermatofibroma|melanoma|melanocytic nevi|vascular lesions",
        "0744692d530f8e62ec473284d019b0c7 b70a2f5635c6199aeaa28c31d7202e1f "
        "2defd784463fa5243564e855ed717de1 8974907d8e169bef5f5b96bc506ae45d",
    ),
    "octmnist": MedMnistDataset(
        "Retinal OCT, 4 classes",
        False,
        (97477, 10832, 1000),
        "choroidal neovascularization|diabetic macular edema|drusen|normal",
        "c68d92d5b585d8d81f7112f81e2d0842 e229e9440236b774d9f0dfef9d07bdaf "
        "0a97e76651ace45c5d943ee3f65b63ae abc493b6d529d5de7569faaef2773ba3",
    ),
    "pneumoniamnist": MedMnistDataset(
        "Chest X-rays, 2 classes",
        False,
        (4708, 524, 624),
        "normal|pneumonia",
        "28209eda62fecd6e6a2d98b1501bb15f 8f4eceb4ccffa70c672198ea285246c6 "
        "05b46931834c231683c68f40c47b2971 d6a3c71de1b945ea11211b03746c1fe1",
    ),
    "retinamnist": MedMnistDataset(
        "Fundus images, 5 grades",
        True,
        (1080, 120, 400),
        "0|1|2|3|4",
        "bd4c0672f1bba3e3a89f0e4e876791e4 afda852cc34dcda56f86ad2b2457dbcc "
        "e48e916a24454daf90583d4e6efb1a18 eae7e3b6f3fcbda4ae613ebdcbe35348",
    ),
    "breastmnist": MedMnistDataset(
        "Breast ultrasound, 2 classes",
        False,
        (546, 78, 156),
        "malignant|normal, benign",
        "750601b1f35ba3300ea97c75c52ff8f6 742edef2a1fd1524b2efff4bd7ba9364 "
        "363e4b3f8d712e9b5de15470a2aaadf1 b56378a6eefa9fed602bb16d192d4c8b",
    ),
    "bloodmnist": MedMnistDataset(
        "Blood cells, 8 classes",
        True,
        (11959, 1712, 3421),
        "basophil|eosinophil|erythroblast|immature granulocytes(myelocytes, metamyelocytes and "
        "promyelocytes)|lymphocyte|monocyte|neutrophil|platelet",
        "7053d0359d879ad8a5505303e11de1dc 2b94928a2ae4916078ca51e05b6b800b "
        "adace1e0ed228fccda1f39692059dd4c b718ff6835fcbdb22ba9eacccd7b2601",
    ),
    "tissuemnist": MedMnistDataset(
        "Kidney cells, 8 classes",
        False,
        (165466, 23640, 47280),
        "Collecting Duct, Connecting Tubule|Distal Convoluted Tubule|Glomerular endothelial "
        "cells|Interstitial endothelial cells|Leukocytes|Podocytes|Proximal Tubule Segments|Thick "
        "Ascending Limb",
        "ebe78ee8b05294063de985d821c1c34b 123ece2eba09d0aa5d698fda57103344 "
        "61b955355d7425a89687b06cca3ce0c2 b077128c4a949f0a4eb01517f9037b9c",
    ),
    "organamnist": MedMnistDataset(
        "Axial CT, 11 organs",
        False,
        (34561, 6491, 17778),
        _ORGANS,
        "68e3f8846a6bd62f0c9bf841c0d9eacc 2dcccc29b88e6da5a01161ef20cda288 "
        "eeae80d0a227a8d099027e1b3cfd3b60 50747347e05c87dd3aaf92c49f9f3170",
    ),
    "organcmnist": MedMnistDataset(
        "Coronal CT, 11 organs",
        False,
        (12975, 2392, 8216),
        _ORGANS,
        "b9ceb9546e10131b32923c5bbeaea2b1 3ce34a8724ea6f548e6db4744d03b6a9 "
        "773c1f009daa3fe5d9a2a201b2a7ed94 050f5e875dc056f6768abf94ec9995d1",
    ),
    "organsmnist": MedMnistDataset(
        "Sagittal CT, 11 organs",
        False,
        (13932, 2452, 8827),
        _ORGANS,
        "9ab87b696fb54e2a387ebe992d6ed5f1 53a6d115339d874c25e309a994ff46d3 "
        "ded0c5fa01a95dc4978b956f613e9b8e b354719e553fbbb2513d5533f52a4cb1",
    ),
    "chestmnist": MedMnistDataset(
        "Chest X-rays, 14 findings",
        False,
        (78468, 11219, 22433),
        "atelectasis|cardiomegaly|effusion|infiltration|mass|nodule|pneumonia|pneumothorax|consolidation|"
        "edema|emphysema|fibrosis|pleural|hernia",
    ),
}


def find_class_names(stem: str, is_color: bool, split_labels: list[list[list[int]]]) -> tuple[str, ...]:
    """Return the class names of the dataset that the file `stem`.npz contains, or () if it is unknown.

    `split_labels` has one list of label rows per split. The file name or the split sizes must match.
    """
    rows = [row for split_rows in split_labels for row in split_rows]
    values, column_counts = {value for row in rows for value in row}, set(map(len, rows))
    for name, dataset in DATASETS.items():
        is_match = name in re.sub(r"[\W_]", "", stem.lower()) or dataset.split_sizes == tuple(
            map(len, split_labels)
        )
        if not is_match or dataset.is_color != is_color:
            continue
        class_names = tuple(dataset.class_names.split("|"))
        if name == "chestmnist":
            return class_names if column_counts == {len(class_names)} else ()
        # A renamed file that lacks classes may have been relabeled, for example to a binary task.
        numbers, has_published_name = (
            set(range(len(class_names))),
            re.fullmatch(rf"{name}(_\d+)?", stem, re.I),
        )
        if column_counts == {1} and (values <= numbers if has_published_name else values == numbers):
            return class_names
    return ()
