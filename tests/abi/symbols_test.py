"""The libraries' names, and the symbols that they export."""

import re
import subprocess

import pytest

import symbols
from npulink_testing import BUILD, python, run

LIBRARIES = symbols.libraries(BUILD)
each_library = pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)


def build_library(path, source, *flags):
    subprocess.run(["cc", "-shared", "-x", "c", "-", "-o", path, *flags], input=source, text=True,
                   check=True)
    return path


@each_library
def test_a_library_exports_what_its_list_says(library):
    differences = symbols.differences(library)
    assert not differences, "\n".join(
        [*differences, "If that is meant: cmake --build build --target update_symbols"])


@pytest.mark.parametrize("library", [*LIBRARIES, *sorted((BUILD / "lib/python3").rglob("*.so"))],
                         ids=lambda library: f"{library.parent.name}/{library.name}")
def test_a_client_library_needs_only_the_c_runtime(library):
    if not (BUILD / "libbundled_abseil.a").exists():
        pytest.skip("this build links the system's Abseil and Protobuf")
    allowed = r"ld-linux.*|lib(c|m|gcc_s|npulink|npulink_cann)"
    if library.stem in ("libcann_hixl", "libllm_datadist", "libmetadef"):
        allowed += r"|libstdc\+\+"
    needed = re.findall(r"Shared library: \[(.+?)\.so",
                        run("readelf", "--dynamic", library, LC_ALL="C").stdout)
    assert [name for name in needed if not re.fullmatch(allowed, name)] == []


def test_every_list_has_its_library():
    assert set(symbols.LISTS.iterdir()) <= set(map(symbols.list_of, LIBRARIES))


def test_a_missing_and_an_extra_symbol_are_both_found(tmp_path):
    gone, *kept = symbols.public(BUILD / "lib/libhcomm.so")
    changed = build_library(tmp_path / "libhcomm.so",
                            "".join(f"void {name}() {{}}" for name in [*kept, "Leak"]))
    assert symbols.differences(changed) == [f"missing: {gone}", "extra: Leak"]


@each_library
def test_internals_are_tied_to_the_release(library):
    release = run(BUILD / "bin/npulinkd", "--version").stdout.split()[1]
    for version, _, name in symbols.exports(library):
        if "_PRIVATE_" in version:
            assert version == f"NPULINK_PRIVATE_{release}" and "npulink" in name
        else:
            assert not re.search("npulink::|npulink_private|absl::|google::|nghttp2", name)


def test_a_library_of_another_release_is_refused_at_load(tmp_path):
    script = tmp_path / "other.map"
    script.write_text("NPULINK_PRIVATE_0.0.1 { global: *; };")
    build_library(tmp_path / "libnpulink_cann.so.0", "void Other() {}",
                  f"-Wl,--version-script={script}")
    finished = python("-c", f"import ctypes; ctypes.CDLL('{BUILD}/lib/libhcomm.so')",
                      LD_LIBRARY_PATH=str(tmp_path))
    assert re.search(r"version `NPULINK_PRIVATE_[\d.]+' not found", finished.stderr)


@each_library
def test_a_library_has_a_versioned_name(library):
    name = f"{library.name}.{1 if library.name == 'libnpulink.so' else 0}"
    assert f"soname: [{name}]" in run("readelf", "--dynamic", library, LC_ALL="C").stdout


def test_a_program_that_was_linked_to_the_vendors_unversioned_library_runs(tmp_path):
    build_library(tmp_path / "libascendcl.so", "int aclrtGetDeviceCount() { return 0; }",
                  "-Wl,-soname,libascendcl.so")
    subprocess.run(["cc", "-x", "c", "-", "-o", "program", "-L.", "-lascendcl"], cwd=tmp_path,
                   input="int aclrtGetDeviceCount(unsigned*);"
                         "int main() { return aclrtGetDeviceCount(0) == 100000 ? 0 : 1; }",
                   text=True, check=True)
    finished = run(tmp_path / "program", LD_LIBRARY_PATH=str(BUILD / "lib"))
    assert (finished.returncode, finished.stderr) == (0, "")


def test_python_modules_export_only_their_entry():
    modules = list((BUILD / "lib/python3").rglob("*.so"))
    assert modules
    for module in modules:
        assert symbols.public(module) == ["PyInit_" + module.name.partition(".")[0]]
