"""Packs archives in memory, as students do."""

import gzip
import io
import tarfile
import zipfile

from grader.intake.discovery import find_uploads
from grader.models import Layout

LAYOUT = Layout("L4")
CODE = b"import torch\n\nANSWER = 1\n"
OTHER_CODE = b"import torch\n\nANSWER = 2\n"
VALID_FILES = {"22b0001_L4/assignment.py": CODE}


def build_tar(files, mtime=1_700_000_000, tar_format=tarfile.PAX_FORMAT):
    """A value is the file's bytes, or a dict of TarInfo attributes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.mtime = mtime
            if isinstance(data, dict):
                for key, value in data.items():
                    setattr(member, key, value)
                archive.addfile(member)
            else:
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def compress_gzip(data):
    return gzip.compress(data, compresslevel=1, mtime=0)


def build_tar_gz(files, **options):
    return compress_gzip(build_tar(files, **options))


def build_zip(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


def read_single_upload(directory, data, name="22b0001_L4.tar.gz", layout=LAYOUT):
    """The upload and files that intake makes of one file."""
    [upload] = find_uploads([write_files(directory, {name: data}) / name], layout)
    return upload
