"""Reading a stored upload under another layout equals reading its archive under that layout."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from grader.intake.entries import FileEntry
from grader.intake.extract import extract_archive, extract_entries
from grader.intake.reread import reread_upload
from grader.models import Layout, Upload
from tests.support.archives import build_tar, build_tar_gz, build_zip

NAMES = ["a.py", "A.py", "a.ipynb", "b.py", "q/a.py", "q/b.py", "notes.txt", "plot.png"]
PATHS = [f"{directory}{name}" for directory in ("", "s1_L4/", "s1_L5/", "x/s1_L4/") for name in NAMES]
LAYOUTS = st.builds(
    Layout,
    st.sampled_from(["L4", "L5"]),
    st.lists(st.sampled_from(["a.py", "b.py", "q/b.py", "notes.txt", "plot.png"]), min_size=1, unique=True).map(tuple),
    st.sampled_from([(), ("*.png",)]),
)


def read_files(files, packer, layout):
    upload = Upload(filename="s1_L4.tar.gz", source_path="uploads")
    if packer is None:
        entries = [build_entry(path, content) for path, content in files.items()]
        return extract_entries(upload, entries, layout, on_disk=True)
    return extract_archive(upload, build_entry(upload.filename, packer(files)), layout)


def build_entry(path, content):
    return FileEntry(tuple(path.split("/")), len(content), 0, lambda max_bytes: content[:max_bytes])


@settings(max_examples=1000)
@given(
    files=st.dictionaries(st.sampled_from(PATHS), st.sampled_from([b"x = 1", b"x = 2"]), min_size=1, max_size=5),
    packer=st.sampled_from([build_tar_gz, build_tar, build_zip, None]),
    layouts=st.lists(LAYOUTS, min_size=2, max_size=3),
)
def test_reread_equals_a_fresh_read(files, packer, layouts):
    files = dict(sorted(files.items()))
    upload, tree = read_files(files, packer, layouts[0])
    trees = {upload.origin.digest: tree or tree.origin_files}
    for layout in layouts[1:]:
        expected, expected_files = read_files(files, packer, layout)
        upload, actual_files = reread_upload(upload, trees.__getitem__, layout)
        expected_work = upload.content_hash if expected.unreadable else expected.content_hash
        assert upload == replace(expected, origin=upload.origin, content_hash=expected_work)
        assert actual_files == expected_files
