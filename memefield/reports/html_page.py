"""Renders a report as one self-contained HTML page, built as an element tree to escape all text."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from memefield.analysis.statistics import Estimate
from memefield.reports.charts.chart import Chart, ChartImages
from memefield.reports.claims import VERDICT_RULE, VERDICTS, Check, Claim, count_verdicts
from memefield.reports.glossary import Glossary
from memefield.reports.model import Section, Table, format_cell

_MAX_EXPANDED_ROWS = 50  # a longer table starts collapsed
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NARROW_MEDIA_QUERY = "(max-width: 720px)"  # as in page.css
_VERDICT_SYMBOLS = {"holds": "✓", "does not hold": "✗", "undecided": "?", "not tested": "-"}


class ReportContent(NamedTuple):
    name: str
    about: str
    notices: Sequence[str]
    run_description: str  # a few sentences on what was run
    headline: Table
    claims: list[Claim]
    sections: Sequence[Section]
    terms: Mapping[str, str]


def render_page(
    contents: ReportContent, csv_files: Mapping[str, bytes], images: Mapping[str, ChartImages]
) -> str:
    """Return the HTML. `csv_files` has each item's CSV data, and `images` each chart's, by name."""
    html = Element("html", lang="en")
    head, body = _add_element(html, "head"), _add_element(html, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(
        head, "meta", {"http-equiv": "Content-Security-Policy", "content": _CONTENT_SECURITY_POLICY}
    )
    _add_element(head, "title", f"{contents.name}: Memefield report")
    _add_element(head, "style", files("memefield.reports").joinpath("page.css").read_text("utf-8"))
    _BodyBuilder(body, contents, csv_files, images).build()
    return f"<!doctype html>\n{tostring(html, 'unicode', method='html')}\n"


class _BodyBuilder:
    def __init__(
        self,
        body: Element,
        contents: ReportContent,
        csv_files: Mapping[str, bytes],
        images: Mapping[str, ChartImages],
    ) -> None:
        self._body, self._contents = body, contents
        self._csv_files, self._images = csv_files, images
        self._glossary = Glossary(contents.terms)
        self._nav = Element("nav")

    def build(self) -> None:
        self._add_header()
        if self._contents.claims:
            self._add_verdicts()
        for section in self._contents.sections:
            element = self._add_section(section.title, section.text)
            for item in section.items:
                if item.name != self._contents.headline.name:
                    self._add_definitions(element, self._add_figure(element, item))

    def _add_header(self) -> None:
        contents, header = self._contents, _add_element(self._body, "header")
        _add_element(header, "h1", contents.name)
        for notice in contents.notices:
            _add_element(header, "p", notice, "notice")
        is_wide = len(contents.headline.get_visible_rows()[0]) > 4
        columns = _add_element(header, "div", css_class="answer wide" if is_wide else "answer")
        summary = _add_element(columns, "div")
        if contents.about:
            _add_element(summary, "p", contents.about, "about")
        if contents.claims:
            _add_verdict_counts(summary, contents.claims)
        _add_element(summary, "h2", "What was run")
        _add_element(summary, "p", contents.run_description)
        summary.append(self._nav)
        self._add_figure(columns, contents.headline)
        self._add_definitions(header, _get_text(header))

    def _add_section(self, title: str, text: str = "") -> Element:
        """Append a section and its navigation link, and return the section."""
        _add_element(self._nav, "a", title).set("href", f"#part-{len(self._nav)}")
        section = SubElement(self._body, "section", id=f"part-{len(self._nav)}")
        _add_element(section, "h2", title)
        if text:
            _add_element(section, "p", text)
        self._add_definitions(section, _get_text(section))
        return section

    def _add_verdicts(self) -> None:
        section = self._add_section("Verdicts")
        section = SubElement(section, "div", id="verdicts")
        links = _add_element(section, "div", css_class="downloads")
        _add_download_link(links, "verdicts.csv", self._csv_files["verdicts"])
        rule = _add_element(section, "details")
        _add_element(rule, "summary", "How a verdict is reached")
        _add_element(rule, "p", VERDICT_RULE)
        for verdict in VERDICTS:
            claims = [claim for claim in self._contents.claims if claim.verdict == verdict]
            if claims:
                heading = SubElement(section, "h3", id=_slugify(verdict))
                _add_element(
                    heading, "span", f"{verdict}: {len(claims)}", f"verdict {_slugify(verdict)}"
                )
            for claim in claims:
                row = _add_claim(section, claim)
                self._add_definitions(row, _get_text(row))

    def _add_figure(self, parent: Element, item: Table | Chart) -> str:
        """Append `item` to `parent`, and return its visible text for the glossary."""
        figure = SubElement(parent, "figure", id=item.name)
        caption = _add_element(figure, "figcaption")
        _add_element(caption, "span", item.caption)
        links = _add_element(caption, "span", css_class="downloads")
        _add_download_link(links, f"{item.name}.csv", self._csv_files[item.name])
        if isinstance(item, Table):
            _add_table(figure, item)
            return item.caption if item.is_collapsed else _get_text(figure)
        chart_images = self._images[item.name]
        _add_download_link(links, f"{item.name}.svg", chart_images.svg)
        picture = _add_element(figure, "picture")
        SubElement(
            picture,
            "source",
            media=_NARROW_MEDIA_QUERY,
            srcset=_encode_data_url("svg", chart_images.narrow_svg),
        )
        SubElement(picture, "img", alt=item.caption, src=_encode_data_url("svg", chart_images.svg))
        return f"{item.caption} {chart_images.text}"

    def _add_definitions(self, parent: Element, text: str) -> None:
        """Append the definitions of the glossary terms that `text` is the first to use."""
        if definitions := self._glossary.pop_definitions(text):
            definition_list = _add_element(parent, "dl", css_class="words")
            for term, definition in definitions.items():
                entry = _add_element(definition_list, "div")
                _add_element(entry, "dt", term)
                _add_element(entry, "dd", definition)


def _add_verdict_counts(parent: Element, claims: Sequence[Claim]) -> None:
    _add_element(parent, "h2", f"{len(claims)} claims")
    tiles = _add_element(parent, "div", css_class="tally")
    for verdict, count in count_verdicts(claim.verdict for claim in claims).items():
        tile = _add_element(tiles, "a", css_class=_slugify(verdict))
        tile.set("href", f"#{_slugify(verdict)}")
        _add_element(tile, "b", str(count)).tail = f" {verdict}"
    if any(claim.deviation for claim in claims):
        counts = count_verdicts(claim.as_played for claim in claims).items()
        _add_element(
            parent,
            "small",
            f"As played: {', '.join(f'{verdict} {count}' for verdict, count in counts)}.",
        )


def _add_claim(parent: Element, claim: Claim) -> Element:
    row = _add_element(parent, "article", css_class="claim")
    statement = _add_element(row, "div")
    _add_element(statement, "a", claim.text).set("href", f"#{claim.figure}")
    _add_element(statement, "small", claim.source)
    if claim.remark:
        _add_element(statement, "small", f"Not tested: {claim.remark}.", "remark")
    check_list = _add_element(row, "ul")
    for check in claim.checks:
        _add_check(check_list, check)
    return row


def _add_check(parent: Element, check: Check) -> None:
    list_item = _add_element(parent, "li", css_class=_slugify(check.verdict))
    mark = _add_element(list_item, "span", _VERDICT_SYMBOLS[check.verdict], "mark")
    mark.attrib |= {"role": "img", "aria-label": check.verdict, "title": check.verdict}
    if check.verdict == "not tested":
        mark.tail = f"{check.description}: not tested"
        return
    value, interval = format_cell(check.estimate())
    mark.tail = f"{check.description}: "
    _add_element(list_item, "b", f"{value} {check.unit}".replace(" %", "%").strip()).tail = " "
    if interval and check.every_seed:
        interval = f"seeds range from {interval}"
    interval_text = interval or ("no spread" if len(check.values) > 1 else "no interval")
    _add_element(list_item, "small", f"({interval_text}; needs {check.describe_range()})")


def _add_table(parent: Element, table: Table) -> None:
    if table.is_collapsed or len(table.rows) > _MAX_EXPANDED_ROWS:
        parent = _add_element(parent, "details")
        _add_element(parent, "summary", f"Show all {len(table.rows)}")
    rows = table.get_visible_rows()
    first_row = rows[0]
    interval_count = sum(isinstance(cell, Estimate) for cell in first_row.values())
    # page.css keeps each interval on its value's line if the table has few intervals.
    table_class = f"intervals-{interval_count}" if len(first_row) < 7 else ""
    element = _add_element(
        _add_element(parent, "div", css_class="scrolls"), "table", css_class=table_class
    )
    column_classes = {
        name: "" if any(type(row[name]) is str for row in rows) else "number" for name in first_row
    }
    header = _add_element(element, "tr")
    for name, css_class in column_classes.items():
        _add_element(header, "th", name, css_class)
    for cells in rows:
        row = _add_element(element, "tr")
        for name, css_class in column_classes.items():
            value, interval = format_cell(cells[name])
            cell = _add_element(row, "td", value, css_class)
            if interval:
                _add_element(cell, "small", f" ({interval})")


def _add_download_link(parent: Element, name: str, content: bytes) -> None:
    extension = name.rpartition(".")[2]
    link = _add_element(parent, "a", extension.upper())
    link.attrib |= {"download": name, "href": _encode_data_url(extension, content)}


def _encode_data_url(extension: str, content: bytes) -> str:
    media_type = {"csv": "text/csv", "svg": "image/svg+xml"}[extension]
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _get_text(element: Element) -> str:
    return " ".join(element.itertext())


def _slugify(verdict: str) -> str:
    return verdict.replace(" ", "-")


def _add_element(parent: Element, tag: str, text: str = "", css_class: str = "") -> Element:
    child = SubElement(parent, tag, {"class": css_class} if css_class else {})
    child.text = text
    return child
