"""Building HTML in which every string is text, unless it is marked as markup."""

import base64
import html
from collections.abc import Iterable, Sequence


class Markup(str):
    pass


def render_element(tag: str, *children: object, **attributes: object) -> Markup:
    """In attribute names, "_" becomes "-" and a trailing one is dropped: `class_`, `data_kinds`."""
    attribute_text = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for name, value in attributes.items()
    )
    content = "".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children)
    return Markup(f"<{tag}{attribute_text}>" + ("" if tag in ("img", "meta") else f"{content}</{tag}>"))


def render_row(cells: Iterable[object], tag: str = "td", **attributes: object) -> Markup:
    return render_element("tr", *(render_element(tag, cell) for cell in cells), **attributes)


def render_table(header: Sequence[str], rows: Iterable[Markup]) -> Markup:
    return render_element(
        "table", render_element("thead", render_row(header, "th")), render_element("tbody", *rows)
    )


def format_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
