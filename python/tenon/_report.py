"""What checks, fits and comparisons have in common."""

import html
import json
from typing import Any


class Report:
    """`json` has the fields of the command's `--json`, and `html` is the page of its `--report`.

    A notebook shows that page.
    """

    def __init__(self, texts: tuple[str, str]) -> None:
        self.json: dict[str, Any] = json.loads(texts[0])
        self.html: str = texts[1]
        self.notices: tuple[str, ...] = tuple(self.json["notices"])

    def _repr_html_(self) -> str:
        # The frame keeps the page's style and scripts apart from the notebook's.
        style = "width: 100%; height: 720px; border: 0"
        page = html.escape(self.html)
        return f'<iframe title="tenon report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
