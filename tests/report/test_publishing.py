from medswarm.report.publishing import publish_files
from medswarm.utils.io import write_text


def test_only_unmodified_stale_files_are_deleted(tmp_path):
    results = tmp_path / "results"
    for name in ("figures/current.svg", "figures/stale.svg", "figures/edited.svg", "tables/stale.csv"):
        write_text(tmp_path / "first" / name, "first")
    publish_files(tmp_path / "first", results)
    for name in ("figures/mine.svg", "figures/edited.svg", "tables/drafts/mine.csv"):
        write_text(results / name, "user")
    write_text(tmp_path / "second/figures/current.svg", "second")
    publish_files(tmp_path / "second", results)
    assert {path.relative_to(results).as_posix(): path.read_text() for path in results.glob("*/**/*.*")} == {
        "figures/current.svg": "second",
        "figures/edited.svg": "user",
        "figures/mine.svg": "user",
        "tables/drafts/mine.csv": "user",
    }
