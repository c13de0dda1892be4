"""The hashing module, against published vectors and hashlib."""

import hashlib
import random
import zlib

from module_harness import both_ways, check_errors, check_values


@both_ways
def test_digests(native, tmp_path):
    data = random.Random(1).randbytes(600_000)
    (tmp_path / "file").write_bytes(data)
    expected = {
        'digest("abc")': "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        'digest([], "md5")': "d41d8cd98f00b204e9800998ecf8427e",
        'hmac("Jefe", "what do ya want for nothing?", "md5")': "750c783e6ab0b503eaa86e310a5db738",
        'hmac(array_new(20, 11), "Hi There")': "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7",
        'crc32("6789", crc32("12345"))': 0xCBF43926,
        'digest(repeat("é", 5000), "sha3_256")': hashlib.sha3_256("é".encode() * 5000).hexdigest(),
        'digest_each(["é", [1, 2], ""], "sha1")': [hashlib.sha1(b).hexdigest() for b in (b"\xc3\xa9", b"\1\2", b"")],
        "[digest(data), digest_file(path), digest(read_bytes(path))]": [hashlib.sha256(data).hexdigest()] * 3,
        "[crc32(data), crc32_file(path)]": [zlib.crc32(data)] * 2,
        '[same_secret("é", [195, 169]), same_secret("a", "b"), same_secret("a", "ab")]': [True, False, False],
    }
    check_values("use hashing", expected, native, grants=[f"read={tmp_path}"], data=data, path=str(tmp_path / "file"))


def test_mistakes():
    patterns = {
        'digest("a", "sha257")': "there are .*sha256",
        "digest(1)": "a string or an array of bytes, got int",
        "digest([256])": "256",
        "digest([1.5])": "float",
        'same_secret(none, "")': "got none",
        'digest_file("a")': "needs --allow-read",
    }
    check_errors("use hashing", patterns)
