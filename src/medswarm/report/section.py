"""The content of one section of the report.

A section is a function in `sections/<name>.py` that returns a `Section`, and the template `<name>.html.j2`.
The template receives the section's `context`, and positions elements with `{{ show_elements("a", "b") }}`,
side by side if they fit. The remaining elements follow it. Each is numbered, marked if the data is
synthetic, and saved under its name. All text is escaped on output.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from medswarm.evaluation.results import Estimate
from medswarm.report.image_panels import ImageFigure
from medswarm.report.plot_style import Plot
from medswarm.report.tables import Table
from medswarm.report.text import JsonObject

ReportElement = Table | Plot | ImageFigure


class Headline(NamedTuple):
    """A metric in large type at the top of the page."""

    title: str
    estimate: Estimate
    description: str


@dataclass
class Section:
    name: str
    title: str
    findings: list[str] = field(default_factory=list)  # sentences for the top of the page
    methods: str = ""  # sentences for the methods paragraph, in the past tense
    elements: list[ReportElement] = field(default_factory=list)
    context: dict[str, object] = field(default_factory=dict)
    headlines: list[Headline] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # shown under the findings
    histories: dict[str, JsonObject] = field(default_factory=dict)  # training runs to list under Provenance
