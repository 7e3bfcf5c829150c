"""Reads an archive that may be damaged or hostile. An array is read once its shape is checked."""

from __future__ import annotations

import json
import math
import zipfile
from io import BytesIO
from typing import Any

import numpy as np

from .archive import DOCUMENT, TYPES, largest_document

HEADER_READERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
LARGEST_HEADER = 4096
LARGEST_ITEM = 1 << 20  # Bytes of one label.


class Member:
    """An array of which only the header has been read."""

    def __init__(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self.archive, self.info = archive, info
        with archive.open(info) as stream:
            head = BytesIO(stream.read(LARGEST_HEADER))
        self.shape, _, self.dtype = HEADER_READERS[np.lib.format.read_magic(head)[0]](head)
        if self.dtype.hasobject:
            raise ValueError("it has a pickled array, and allow_pickle is never set")
        size = head.tell() + math.prod(self.shape) * self.dtype.itemsize
        if size != info.file_size or not 0 < self.dtype.itemsize <= LARGEST_ITEM:
            raise ValueError(f"the size of {info.filename} does not fit its shape and type")

    def read(self) -> np.ndarray:
        with self.archive.open(self.info) as stream:  # Reaching its end checks its CRC.
            return np.lib.format.read_array(stream, allow_pickle=False)


class Reader:
    def __init__(self, archive: zipfile.ZipFile, file_size: int) -> None:
        self.archive, self.unread = archive, {info.filename: info for info in archive.infolist()}
        infos = self.unread.values()
        if any(info.compress_type != zipfile.ZIP_STORED for info in infos):
            raise ValueError("it has a compressed member, and fastlogit writes none")
        if sum(max(info.file_size, info.compress_size) for info in infos) > file_size:
            raise ValueError("its members claim more bytes than it has")

    def document(self) -> Any:
        info = self.unread.pop(DOCUMENT)
        if info.file_size > largest_document(sum(each.file_size for each in self.unread.values())):
            raise ValueError(f"{DOCUMENT} is far too large for its arrays")
        return json.loads(self.archive.read(info))

    def decode(self, value: Any) -> Any:
        """With a `Member` for each array, except in labels."""
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((name, parts),) = value.items()
        if name != "array":
            return TYPES[name][1](*self.decode(parts))
        member = Member(self.archive, self.unread.pop(f"{parts}.npy"))  # Each serves only once.
        return member if member.shape else member.read()
