"""The registry of dataset sources. The Snakefile imports it, so it uses only the standard library."""

from dataclasses import dataclass

from medswarm.data.sources import medmnist


@dataclass(frozen=True)
class RemoteFile:
    name: str  # in the cache and in the study
    url: str
    md5: str | None = None


@dataclass(frozen=True)
class DatasetSource:
    summary: str
    license: str
    citation: str
    files: tuple[RemoteFile, ...] = ()
    homepage: str = ""  # where the files can be downloaded manually
    manual_files: str = ""  # the files to download manually, for a dataset without a public URL
    synthetic: bool = False

    @property
    def is_downloaded(self) -> bool:
        """Return False if the user supplies the files, which the workflow must then never delete."""
        return self.synthetic or bool(self.files)


def _create_isic_source(
    summary: str, license: str, citation: str, year: int, names: list[str]
) -> DatasetSource:
    base = f"https://isic-archive.s3.amazonaws.com/challenges/{year}"
    files = tuple(RemoteFile(name, f"{base}/{name}") for name in names)
    return DatasetSource(summary, license, citation, files, "https://challenge.isic-archive.com/data/")


def _create_kaggle_source(summary: str, license: str, citation: str, slug: str) -> DatasetSource:
    file = RemoteFile(
        f"{slug.partition('/')[2]}.zip", f"https://www.kaggle.com/api/v1/datasets/download/{slug}"
    )
    return DatasetSource(summary, license, citation, (file,), f"https://www.kaggle.com/datasets/{slug}")


def _create_medmnist_sources() -> dict[str, DatasetSource]:
    record = "https://zenodo.org/records/10519652"
    sources = {}
    for base, dataset in medmnist.DATASETS.items():
        for size, md5 in zip(medmnist.SIZES, dataset.md5s.split(), strict=False):
            name = base if size == medmnist.SIZES[0] else f"{base}_{size}"
            sources[name] = DatasetSource(
                f"{dataset.summary}, {size} px (MedMNIST)",
                "CC BY-NC 4.0" if base == "dermamnist" else "CC BY 4.0",
                "Yang et al. 2023",
                (RemoteFile(f"{name}.npz", f"{record}/files/{name}.npz?download=1", md5),),
                record,
            )
    return sources


_DATAVERSE = "https://dataverse.harvard.edu/api/access/datafile"
_HAM10000 = (
    ("HAM10000_images_part_1.zip", "3172585", "4639bfa73ab251610530a97c898e6e46"),
    ("HAM10000_images_part_2.zip", "3172584", "da43d6cc50f6613013be07e8986b384b"),
    ("HAM10000_segmentations_lesion_tschandl.zip", "3838943", "6e8d252e09cfdb0189199f15985a5b84"),
    ("HAM10000_metadata.csv", "4338392?format=original", "8f85fb1aa29d80a2797247e434deb79d"),
)
_TWO_SPLITS, _THREE_SPLITS = ("Training", "Test"), ("Training", "Validation", "Test")

SOURCES: dict[str, DatasetSource] = {
    "local": DatasetSource("Your own files at data.path", "", ""),
    "demo": DatasetSource("Synthetic lesions with masks and labels; offline", "MIT", "", synthetic=True),
    "ham10000": DatasetSource(
        "10,015 dermoscopy images with masks, 7 classes",
        "CC BY-NC 4.0",
        "Tschandl, Rosendahl and Kittler 2018",
        tuple(RemoteFile(name, f"{_DATAVERSE}/{file_id}", md5) for name, file_id, md5 in _HAM10000),
        "https://doi.org/10.7910/DVN/DBW86T",
    ),
    "isic2016": _create_isic_source(
        "Dermoscopy with masks, 2 classes, 840 MB",
        "CC0",
        "Gutman et al. 2016",
        2016,
        [
            f"ISBI2016_ISIC_Part1_{split}_{part}.zip"
            for split in _TWO_SPLITS
            for part in ("Data", "GroundTruth")
        ]
        + [f"ISBI2016_ISIC_Part3_{split}_GroundTruth.csv" for split in _TWO_SPLITS],
    ),
    "isic2017": _create_isic_source(
        "Dermoscopy with masks, 3 classes, 12 GB",
        "CC0",
        "Codella et al. 2017",
        2017,
        [
            f"ISIC-2017_{split}_{part}"
            for split in ("Training", "Validation", "Test_v2")
            for part in ("Data.zip", "Part1_GroundTruth.zip", "Part3_GroundTruth.csv")
        ],
    ),
    "isic2018-task1": _create_isic_source(
        "Dermoscopy with masks, no labels, 13 GB",
        "CC0",
        "Codella et al. 2019; Tschandl, Rosendahl and Kittler 2018",
        2018,
        [f"ISIC2018_Task1-2_{split}_Input.zip" for split in _THREE_SPLITS]
        + [f"ISIC2018_Task1_{split}_GroundTruth.zip" for split in _THREE_SPLITS],
    ),
    "isic2018-task3": _create_isic_source(
        "Dermoscopy, 7 classes, 3 GB",
        "CC BY-NC 4.0",
        "Codella et al. 2019; Tschandl, Rosendahl and Kittler 2018",
        2018,
        [f"ISIC2018_Task3_{split}_{part}.zip" for split in _THREE_SPLITS for part in ("Input", "GroundTruth")]
        + ["ISIC2018_Task3_Training_LesionGroupings.csv"],
    ),
    "isic2019": _create_isic_source(
        "Dermoscopy, 8 classes, 13 GB; contains HAM10000",
        "CC BY-NC 4.0",
        "Tschandl, Rosendahl and Kittler 2018; Codella et al. 2017; Combalia et al. 2019",
        2019,
        [
            f"ISIC_2019_{s}_{part}"
            for s in _TWO_SPLITS
            for part in ("Input.zip", "GroundTruth.csv", "Metadata.csv")
        ],
    ),
    "idrid": DatasetSource(
        "516 fundus images, 5 grades",
        "CC BY 4.0",
        "Porwal et al. 2018",
        (
            RemoteFile(
                "idrid.zip", "https://zenodo.org/records/17219542/files/B.%20Disease%20Grading.zip?download=1"
            ),
        ),
        "https://zenodo.org/records/17219542",
    ),
    "covid19-xray": _create_kaggle_source(
        "317 chest X-rays, 3 classes",
        "CC BY-SA 4.0 as declared; the images' own sources vary",
        "P. Raikote, on Kaggle",
        "pranavraikokte/covid19-image-dataset",
    ),
    "sarscov2-ct": _create_kaggle_source(
        "2,481 chest CT slices, 2 classes, no patient ids",
        "CC BY-NC-SA 4.0",
        "Soares et al. 2020",
        "plameneduardo/sarscov2-ctscan-dataset",
    ),
    "covidx-ct": _create_kaggle_source(
        "Chest CT slices, 3 classes, tens of GB",
        "As stated on its page",
        "Gunraj et al. 2022",
        "hgunraj/covidxct",
    ),
    "ph2": DatasetSource(
        "200 dermoscopy images with masks, 3 classes; manual download",
        "Research use; no redistribution",
        "Mendonça et al. 2013",
        homepage="https://www.fc.up.pt/addi/ph2%20database.html",
        manual_files="the extracted `PH2 Dataset images` directory and PH2_dataset.txt",
    ),
    "messidor": DatasetSource(
        "1,200 fundus images, 4 grades; manual download",
        "Research use; no redistribution",
        "Decencière et al. 2014",
        homepage="https://www.adcis.net/en/third-party/messidor/",
        manual_files="the twelve BaseNN.zip files, extracted or not, and their Annotation .xls files",
    ),
    "ddr": DatasetSource(
        "Fundus images, 5 grades; manual download",
        "As stated on its page",
        "Li et al. 2019",
        homepage="https://github.com/nkicsl/DDR-dataset",
        manual_files="the extracted DR_grading directory",
    ),
    **_create_medmnist_sources(),
}
