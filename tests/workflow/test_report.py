"""The finished study's report, in a browser and in Snakemake's and DVC's own viewers."""

import os
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from medswarm.utils.io import read_json

DISABLED_FEATURES = "gpu quic background-networking component-update sync".split()  # noqa: SIM905


@pytest.fixture
def browser():
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    assert chromium
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in DISABLED_FEATURES)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def test_page_loads_offline_and_fits_phone_and_print_widths(finished_study, browser):
    page, errors, requests = browser.new_page(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((finished_study / "results/report.html").as_uri())
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 10 and all(widths)
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, inside its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert not errors and [url for url in requests if not url.startswith("data:")] == [page.url]


def test_each_figure_and_table_is_saved_as_file(finished_study):
    page = (finished_study / "results/report.html").read_text()
    for kind, suffix in (("figure", "svg"), ("table", "csv"), ("table", "tex")):
        names = sorted(re.findall(rf'id="{kind}-([\w-]+)"', page))
        assert names and names == sorted(
            path.stem for path in (finished_study / f"results/{kind}s").glob(f"*.{suffix}")
        )


def test_report_without_images_retrains_nothing(study, finished_study):
    study.set_params("report={images: false, by: [label], screens: {plain: [DRAWN_PLAIN]}}")
    user_files = [study / "results/figures/mine.svg", study / "results/tables/mine.csv"]
    for path in user_files:
        path.write_text("<svg/>")
    assert study.count_jobs() == {"report": 1}
    assert all(path.read_text() == "<svg/>" for path in user_files)
    metrics, page = read_json(study / "metrics.json"), (study / "results/report.html").read_text()
    assert metrics.pop("subgroups") and metrics.pop("screens")["plain"]["threshold"] is not None
    assert metrics == read_json(finished_study / "metrics.json")
    assert not re.search(r"image/jpeg|\.(png|jpg)\b", page)
    assert not any("<image" in path.read_text() for path in (study / "results/figures").glob("*.svg"))

    assert "Adding classification_confusion.svg" in study.run_command(
        "snakemake", "--cores", "1", "--report", "run.html"
    )
    study.run_command("dvc", "plots", "show")
    assert "classification_confusion.svg" in (study / "dvc_plots/index.html").read_text()


def test_methods_state_loss_and_input_size_of_each_model(finished_study):
    methods = re.search(r'class="methods">(.*?)</p>', (finished_study / "results/report.html").read_text())[1]
    for path, component, loss in (
        ("segment/unet", "segmenter", "binary cross-entropy plus Dice"),
        ("classify/cnn", "classifier", "cross-entropy"),
    ):
        height, width = read_json(finished_study / f"results/{path}/card.json")[component]["shape"]
        assert re.search(rf"at {width} x {height} pixels[^.(]* \({loss} loss", methods)
