"""Reads the C API as a compiler sees it: from the public headers' debugging data, and the library."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import headers
from programs import BUILD, cmake_setting, run

# These differ between releases by design, so only their names are kept.
VARYING = re.compile(r"MFAB_(VERSION|API|\w+_DECLS|\w+_LAYOUT)$")
QUALIFIERS = {"const_type": "const", "volatile_type": "volatile", "pointer_type": "*"}


@dataclass
class Entry:
    """One DWARF entry. Each attribute is readelf's text for it."""

    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)
    type: "Entry | None" = None

    @property
    def name(self):
        return self.attributes.get("name", "")

    def number(self, attribute):
        return int(self.attributes.get(attribute, "0"), 0)


def read_entries(dump):
    """The top-level entries of one compilation unit."""
    entries, parents = {}, []
    for line in dump.splitlines():
        if start := re.match(r" <(\d+)><(\w+)>:.*\(DW_TAG_(\w+)\)", line):
            entry = entries[f"<0x{start[2]}>"] = Entry(start[3])
            parents[int(start[1]) :] = [entry]
            if len(parents) > 1:
                parents[-2].children.append(entry)
        elif attribute := re.match(r"\s+<\w+>\s+DW_AT_(\w+)\s*: (?:\(indirect.*?\): )?(.*)", line):
            entry.attributes[attribute[1]] = attribute[2].strip()
    for entry in entries.values():
        if "type" in entry.attributes:
            entry.type = entries[entry.attributes["type"]]
    return parents[0].children


def spell(entry):
    """A type, read from left to right: `char const *`, `int (float) *`."""
    if entry is None:
        return "void"
    if entry.tag in QUALIFIERS:
        return f"{spell(entry.type)} {QUALIFIERS[entry.tag]}"
    if entry.tag == "array_type":
        counts = [side.number("count") or side.number("upper_bound") + 1 for side in entry.children]
        return spell(entry.type) + "".join(f"[{count}]" for count in counts)
    if entry.tag == "subroutine_type":
        taken = [spell(given.type) if given.type else "..." for given in entry.children]
        return f"{spell(entry.type)} ({', '.join(taken)})"
    return entry.name or entry.tag.removesuffix("_type")


def members(name, entry, start=0):
    for member in entry.children:
        if member.tag != "member":
            continue
        offset = start + member.number("data_member_location")
        path = f"{name}.{member.name}" if member.name else name
        if member.type.tag in ("structure_type", "union_type") and not member.type.name:
            yield from members(path, member.type, offset)
        elif not member.name.startswith("reserved"):  # a later release may give these a use
            yield f"field {path}", f"{spell(member.type)} at {offset}"


def describe(entry):
    if entry.tag == "enumeration_type":
        for value in entry.children:
            if value.name.startswith("MFAB_"):
                yield f"enum {value.name}", str(value.number("const_value"))
    elif entry.tag == "variable" and entry.name.startswith("address_of_"):
        yield f"symbol {entry.name.removeprefix('address_of_')}", spell(entry.type.type)
    elif entry.tag == "typedef" and entry.name.startswith("mfab_"):
        named = entry.type
        if named.tag not in ("structure_type", "union_type") or not named.children:
            yield f"type {entry.name}", "opaque" if "declaration" in named.attributes else spell(named)
            return
        growing = "at least " if named.children[0].name == "size" else ""
        aligned = f", aligned to {named.number('alignment')}" if named.number("alignment") else ""
        yield f"struct {entry.name}", f"{growing}{named.number('byte_size')} bytes{aligned}"
        yield from members(entry.name, named)


def compile_text(text, *options):
    return run(
        cmake_setting("CMAKE_C_COMPILER"),
        *headers.FLAGS,
        *headers.MPI_FLAGS,
        *options,
        "-xc",
        "-",
        input=text,
    )


def everything():
    return "".join(f"#include <{name}>\n" for name in headers.public(".h"))


def exported():
    libraries = BUILD / "lib/libmailfab.so", BUILD / "lib/libmailfab_site.so"
    return {name for library in libraries for name in run("nm", "-Dj", "--defined-only", library).split()}


def declared():
    """The symbols that the headers mark with MFAB_API."""
    text = "".join(path.read_text() for folder in headers.FOLDERS for path in folder.glob("mailfab/*.h"))
    return set(re.findall(r"^MFAB_API [^;(]*?(\w+)[(;]", text, re.MULTILINE))


def facts(text=None):
    """What a compiled client depends on, as a dictionary. `text` stands in for the headers."""
    text = text or everything() + "".join(f"__typeof__({name}) *address_of_{name};\n" for name in declared())
    with tempfile.TemporaryDirectory() as folder:
        unit = Path(folder, "api.o")
        compile_text(text, "-c", "-gdwarf-4", "-fno-eliminate-unused-debug-types", "-o", unit)
        entries = read_entries(run("readelf", "--debug-dump=info", unit, env={"LC_ALL": "C"}))
    found = dict(fact for entry in entries for fact in describe(entry))
    for name, value in re.findall(r"#define (MFAB_\w+)(.*)", compile_text(text, "-E", "-dM")):
        found[f"macro {name}"] = "any" if VARYING.match(name) else value.strip()
    return found


def is_kept(old, new):
    """A struct that starts with its size may grow. Nothing else may change."""
    sizes = [re.fullmatch(r"at least (\d+) (.*)", fact) for fact in (old, new)]
    return old == new or (all(sizes) and int(sizes[0][1]) <= int(sizes[1][1]) and sizes[0][2] == sizes[1][2])
