#!/usr/bin/env python3
"""Turns a page of docs/ into a man page. Usage: man.py SOURCE NAME.SECTION SUMMARY VERSION

It knows the Markdown that those pages use. A table becomes a list of terms, since a terminal has no room for one.
"""

import re
import sys
from pathlib import Path

PAGES = {
    "commands.md": "soakfs(1)",
    "config.md": "soakfs.conf(5)",
    "consistency.md": "soakfs-consistency(7)",
    "fleets.md": "soakfs-fleets(7)",
    "kubernetes.md": "soakfs-kubernetes(7)",
    "security.md": "soakfs-security(7)",
    "shares.md": "soakfs-shares(7)",
    "install.md": "soakfs-install(7)",
    "operations.md": "soakfs-operations(7)",
}


def literal(text):
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    return re.sub(r"[^\x00-\x7f]", lambda match: rf"\[u{ord(match[0]):04X}]", text)


def reference(match):
    page = PAGES.get(match[2].partition("#")[0])
    return f"{match[1]} in `{page}`" if page else match[1]


def inline(text):
    pieces = re.sub(r"\[([^\]`]+)\]\(([^)]+)\)", reference, text).split("`")
    for index, piece in enumerate(pieces):
        piece = literal(piece)
        pieces[index] = rf"\fB{piece}\fP" if index % 2 else re.sub(r"\*+([^*]+)\*+", r"\\fI\1\\fP", piece)
    return r"\&" + "".join(pieces)


def table(lines):
    heads, _, *rows = (
        [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines
    )
    for term, *middle, last in rows:
        notes = [f"{head}: {cell}." for head, cell in zip(heads[1:], middle, strict=False) if cell]
        yield from (".TP", inline(term), inline(" ".join([last, *notes])))


def block(text):
    lines = text.splitlines()
    if text.startswith("```"):
        return [".IP", ".EX", *(r"\&" + literal(line) for line in lines[1:-1]), ".EE"]
    if heading := re.match(r"(#+) (.*)", text):
        return [
            (".SH DESCRIPTION", ".SH " + inline(heading[2].upper()), ".SS " + inline(heading[2]))[len(heading[1]) - 1]
        ]
    if text.startswith("|"):
        return table(lines)
    if text.startswith("- "):
        return [line for item in text[2:].split("\n- ") for line in (r".IP \(bu 2", inline(" ".join(item.split())))]
    return [".PP", inline(" ".join(lines))]


def main(source, page, summary, version):
    name, _, section = page.rpartition(".")
    others = [other for other in PAGES.values() if other != f"{name}({section})"]
    lines = [f'.TH {name.upper()} {section} "" "soakfs {version}"', ".ad l", ".nh", ".SH NAME", rf"{name} \- {summary}"]
    for text in re.findall(r"^```.*?^```|^\S.*?(?=\n\n|\n?\Z)", Path(source).read_text("utf-8"), re.M | re.S):
        lines += block(text)
    print(*lines, ".SH SEE ALSO", inline(", ".join(f"`{other}`" for other in others)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
