"""Reading a report's page as a browser would."""

import base64
from html.parser import HTMLParser
from pathlib import Path


class Page(HTMLParser):
    """``text`` is what a reader sees, ``tags`` every element with its attributes, and ``pictures`` each SVG."""

    def __init__(self, source):
        super().__init__()
        self.tags, self._parts = [], []
        self.source = (source if isinstance(source, bytes) else Path(source).read_bytes()).decode()
        self.feed(self.source)
        self.text = " ".join(" ".join(self._parts).split())
        images = [attributes for tag, attributes in self.tags if tag == "img"]
        self.alts = [image["alt"] for image in images]
        self.pictures = [base64.b64decode(image["src"].partition(";base64,")[2]).decode() for image in images]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._parts.append(data)
