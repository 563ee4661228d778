"""Reading XML label files, in whichever encoding they declare."""

import re
from typing import Any

from lxml import etree

from refinedet_gluon.runtime.errors import InputError
from refinedet_gluon.runtime.files import read_bytes, read_start

type Element = Any


def read_xml(path: str) -> Element:
    """Returns the root element. Tags are in lower case and have no namespace."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(read_bytes(path).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}: not valid XML ({error.msg}); repair it and save it as UTF-8") from None
    for node in root.iter(etree.Element):
        if not (tag := node.tag).islower() or "}" in tag:
            node.tag = tag.rpartition("}")[2].lower()
    return root


def read_root_tag(path: str) -> str:
    """Returns the root's name in lower case, or an empty string. The file need not be valid."""
    text = re.sub(rb"(?s)\0|<!--.*?-->", b"", read_start(path))
    match = re.search(rb"<(?:\w+:)?(\w+)", text)
    return match[1].decode().lower() if match else ""


def get_text(node: Element, path: str) -> str:
    return node.findtext(path, "").strip()
