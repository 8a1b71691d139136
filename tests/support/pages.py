"""A report's HTML, parsed."""

import base64
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.harness.commands import cli


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.charts = set(), "", {}
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            image = dict(attributes)
            self.charts[image["alt"]] = ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))

    def handle_data(self, data):
        self.text += data

    def labels(self, chart):
        return [text.strip() for text in self.charts[chart].itertext()]


def report(*words):
    facts = cli("report", *words, "--json").json
    return facts, Page(Path(facts["path"]).read_text())
