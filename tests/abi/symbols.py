"""What the built libraries export. As a program, it rewrites the lists in symbols/."""

import re
import subprocess
import sys
from pathlib import Path

LISTS = Path(__file__).with_name("symbols")

# How the lists spell some types, and what they leave out.
_SHORTER = [
    (r"std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >",
     "std::string"),
    (r" >", ">"),
]


def libraries(build):
    return sorted((build / "lib").glob("lib*.so"))


def exports(library):
    """Each symbol as its version, which may be empty, nm's letter for its kind, and its name."""
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--demangle", library],
                                      text=True)
    for line in listing.splitlines():
        _, kind, symbol = line.split(maxsplit=2)
        name, _, version = symbol.partition("@@")
        # The versions themselves are absolute symbols.
        if kind != "A":
            yield version, kind, name


def public(library):
    """The lines of its list.

    A compiler may or may not emit a class's inline members, and a program has its own copy of
    them. So they are left out, if the class is exported anyway.
    """
    found = [entry for entry in exports(library) if "_PRIVATE_" not in entry[0]]
    classes = {_scope(name) for _, kind, name in found if kind == "T"} - {""}
    return sorted({f"{version} {_shorten(name)}".strip() for version, kind, name in found
                   if kind != "W" or _scope(name) not in classes})


def list_of(library):
    return LISTS / f"{library.stem}.txt"


def differences(library):
    """Against its list. A library with no list has no public symbol."""
    listed = list_of(library).read_text().splitlines() if list_of(library).exists() else []
    built = public(library)
    return ([f"missing: {line}" for line in listed if line not in built]
            + [f"extra: {line}" for line in built if line not in listed])


def _scope(name):
    return name.partition("(")[0].rpartition("::")[0]


def _shorten(name):
    for pattern, replacement in _SHORTER:
        name = re.sub(pattern, replacement, name)
    return name


def _update(build):
    for library in libraries(build):
        for difference in differences(library):
            print(f"{library.name}: was {difference}")
        if lines := public(library):
            list_of(library).write_text("\n".join(lines) + "\n")
        else:
            list_of(library).unlink(missing_ok=True)


if __name__ == "__main__":
    _update(Path(sys.argv[1]))
