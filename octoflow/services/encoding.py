"""Base64 and hexadecimal forms of a string's UTF-8 bytes."""

import binascii


def base64_encode(text: str) -> str:
    return binascii.b2a_base64(text.encode(), newline=False).decode()


def base64_decode(text: str) -> str:
    digits = "".join(text.split())
    try:
        data = binascii.a2b_base64(digits + "=" * (-len(digits) % 4), strict_mode=True)
    except ValueError:
        raise ValueError("the text is not valid base64") from None
    return _decoded(data)


def hex_encode(text: str) -> str:
    return text.encode().hex()


def hex_decode(text: str) -> str:
    try:
        data = bytes.fromhex(text)
    except ValueError:
        raise ValueError("the text is not pairs of hexadecimal digits") from None
    return _decoded(data)


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise ValueError("the decoded bytes are not UTF-8 text") from None
