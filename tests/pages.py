"""Read a written page without a browser."""

import html
import re


def _inside(path, name):
    return re.search(rf'<(\w+)[^<>]* id="{name}"[^<>]*>(.*?)</\1>', path.read_text("utf-8"), re.DOTALL)[2]


def _plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def text_of(path, name):
    """Of the element with this id."""
    return _plain(_inside(path, name))


def cells(path, name):
    rows = re.findall(r"<tr>(.*?)</tr>", _inside(path, name), re.DOTALL)
    return [[_plain(cell) for cell in re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row)] for row in rows]
