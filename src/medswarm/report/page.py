"""Rendering of the report: one HTML file that opens offline, and a file for each figure and table."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from medswarm import __version__
from medswarm.report.image_panels import ImageFigure
from medswarm.report.plot_style import WIDTH, Plot
from medswarm.report.section import ReportElement, Section
from medswarm.report.tables import Table
from medswarm.report.text import format_interval, format_number
from medswarm.utils.io import write_text

TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"format_number": format_number, "format_interval": format_interval}
_INVALID_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class PageRenderer:
    """Numbers the elements in page order, and writes figures/ and tables/ in `output_directory`, if set."""

    def __init__(
        self, is_synthetic: bool, include_images: bool, output_directory: Path | None = None
    ) -> None:
        self.is_synthetic, self.include_images = is_synthetic, include_images
        self.output_directory = output_directory
        self.element_counts: Counter[str] = Counter()
        self.macros = vars(TEMPLATES.get_template("page.macros.j2").module)

    def render_page(self, title: str, sections: list[Section], notes: Sequence[str] = ()) -> str:
        """Render the HTML document, with `notes` as warnings at the top."""
        return TEMPLATES.get_template("page.html.j2").render(
            title=title,
            version=__version__,
            sections=sections,
            bodies=list(map(self.render_section, sections)),
            is_synthetic=self.is_synthetic,
            include_images=self.include_images,
            notes=notes,
        )

    def render_section(self, section: Section) -> Markup:
        """Render the template of `section`, followed by the elements that it did not position."""
        pending = {element.name: element for element in section.elements}
        assert len(pending) == len(section.elements), "two elements share a name"

        def show_elements(*names: str) -> Markup:
            elements = [pending.pop(name) for name in names if name in pending]
            allowed = [item for item in elements if self.include_images or not isinstance(item, ImageFigure)]
            return self.macros["render_row"](list(map(self._render_element, allowed)))

        template = TEMPLATES.get_template(f"sections/{section.name}.html.j2")
        body = template.render(section.context, section=section, show_elements=show_elements)
        return Markup(body) + Markup().join(map(show_elements, list(pending)))

    def _render_element(self, element: ReportElement) -> Markup:
        kind = "Table" if isinstance(element, Table) else "Figure"
        self.element_counts[kind] += 1
        title = f"{kind} {self.element_counts[kind]}"
        watermark = "Synthetic data" if self.is_synthetic else ""
        caption = f"{element.caption} {watermark}." if watermark else element.caption
        if isinstance(element, Table):
            if self.output_directory:
                element.write_csv(self.output_directory / f"tables/{element.name}.csv")
                element.write_latex(self.output_directory / f"tables/{element.name}.tex", caption)
            return self.macros["render_table"](element, title, caption)
        if isinstance(element, Plot):
            svg = _INVALID_XML.sub(" ", element.render_svg(watermark))
            data_uri = "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
            html = self.macros["render_plot"](
                element, data_uri, element.figure.get_figwidth() / WIDTH, title, caption
            )
        else:
            svg = _INVALID_XML.sub(" ", self.macros["render_image_svg"](element, watermark))
            html = self.macros["render_images"](element, title, caption)
        if self.output_directory:
            write_text(self.output_directory / f"figures/{element.name}.svg", svg)
        return html
