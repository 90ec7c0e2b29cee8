"""Unpacking gzip and zip within a limit on the unpacked size."""

import io
import zipfile
import zlib
from gzip import BadGzipFile, GzipFile

from opwatch.errors import Invalid, TooLarge

_CHUNK = 1 << 20


class Unpacker:
    """Unpacks the files of one input, which share the limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._spent = 0

    def gunzip(self, data: bytes) -> tuple[bytes, bool]:
        """The data, unpacked if it is gzip, and whether all of it was there."""
        if not data.startswith(b"\x1f\x8b"):
            return data, True
        chunks = []
        try:
            with GzipFile(fileobj=io.BytesIO(data)) as stream:
                while chunk := stream.read1(_CHUNK):
                    self._spend(len(chunk))
                    chunks.append(chunk)
        except EOFError:
            # The last line may stop in the middle of a number.
            text = b"".join(chunks)
            return text[: text.rfind(b"\n") + 1] or text, False
        except (BadGzipFile, zlib.error) as error:
            raise Invalid(f"the gzip data is damaged: {error}") from None
        return b"".join(chunks), True

    def unzip(self, data: bytes) -> dict[str, bytes]:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
                return {member.filename: self._member(archive, member) for member in members}
        except (Invalid, TooLarge):
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OverflowError,
            RuntimeError,
            ValueError,
        ) as error:
            raise Invalid(f"the zip archive is damaged or encrypted: {error}") from None

    def _member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
        # zipfile bounds its output only for these two methods.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Invalid("the zip archive must be compressed with deflate, the usual method")
        self._spend(member.file_size)
        with archive.open(member) as stream:
            return stream.read(member.file_size)

    def _spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise TooLarge(
                f"unpacked, the input is over the limit of {self._limit:,} bytes. "
                "Split it, or unpack it and run `opwatch import` on the server."
            )


def is_zip(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"PK\x05\x06"))
