"""The bytes behind a data URL or a public http(s) URL. A request's text never names a file here."""

import base64
import http.client
import io
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

import truststore

from triptych.errors import InvalidRequestError, TooLargeError

TIME_LIMIT = 15.0
MAX_REDIRECTS = 3
PIECE_BYTES = 1 << 18
Counting = Callable[[int], None]  # told of fetched bytes as they come; it may raise
NAT64 = ipaddress.ip_network("64:ff9b::/96")


def decode_base64(text: str) -> bytes:
    """Lenient about line breaks, padding and the URL-safe alphabet, as senders are."""
    compact = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(compact + "=" * (-len(compact) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InvalidRequestError("The data is not valid base64.") from None


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def read_url(url: str, max_bytes: int, count: Counting = lambda _: None) -> bytes:
    if url[:5].lower() == "data:":
        header, _, payload = url.partition(",")
        if not header.lower().endswith(";base64"):
            return unquote_to_bytes(payload)
        return decode_base64(unquote_to_bytes(payload).decode("latin-1") if "%" in payload else payload)
    deadline = time.monotonic() + TIME_LIMIT
    try:
        for _ in range(MAX_REDIRECTS + 1):
            result = _get(url, max_bytes, deadline, count)
            if isinstance(result, bytes):
                return result
            url = urljoin(url, result)
    except InvalidRequestError:
        raise
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = f"it took over {TIME_LIMIT:g} seconds" if time.monotonic() >= deadline else error
        raise InvalidRequestError(f"The URL could not be fetched: {cause}.") from None
    raise InvalidRequestError(f"The URL redirects more than {MAX_REDIRECTS} times.")


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(parsed.packed[-4:]) if parsed in NAT64 else None
        if parsed.is_site_local:
            return False
        parsed = parsed.ipv4_mapped or parsed.sixtofour or translated or parsed
    return parsed.is_global and not parsed.is_multicast and not parsed.is_reserved


def resolve(host: str, port: int) -> list[str]:
    return [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def _connect(host: str, port: int, timeout: float) -> socket.socket:
    """Connect to the very address that was checked, so that a second look-up cannot give another."""
    addresses = resolve(host, port)
    if not all(is_public(address) for address in addresses):
        raise InvalidRequestError(f"{host} is not a public address. Send the file itself instead.")
    for address in addresses[:-1][:2]:
        with suppress(OSError):
            return socket.create_connection((address, port), timeout / 3)
    return socket.create_connection((addresses[-1], port), timeout / 3)


def _get(url: str, max_bytes: int, deadline: float, count: Counting) -> bytes | str:
    """The body, or where the server redirects to."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InvalidRequestError("A URL must be a data URL, or start with http:// or https://.")
    port = parts.port or (443 if parts.scheme == "https" else 80)
    connection = http.client.HTTPConnection(parts.hostname, port)
    connection.sock = plain = _connect(parts.hostname, port, max(0.01, deadline - time.monotonic()))
    plain.settimeout(TIME_LIMIT)
    # A time-out on each read would let a server that drips bytes go on for ever.
    with plain.dup() as handle:
        watchdog = threading.Timer(deadline - time.monotonic(), _hang_up, [handle])
        watchdog.start()
        try:
            if parts.scheme == "https":
                context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
                connection.sock = context.wrap_socket(plain, server_hostname=parts.hostname)
            target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?&=:@+,;$!*'()~")
            headers = {
                "Host": parts.netloc.rpartition("@")[2],
                "User-Agent": "triptych",
                "Accept": "image/*, */*;q=0.5",
            }
            connection.request("GET", target, headers=headers)
            with connection.getresponse() as response:
                result = _read(response, max_bytes, count)
            if time.monotonic() >= deadline:
                raise TimeoutError
            return result
        finally:
            watchdog.cancel()
            connection.close()


def _read(response: http.client.HTTPResponse, max_bytes: int, count: Counting) -> bytes | str:
    if response.status in (301, 302, 303, 307, 308) and (location := response.getheader("Location")):
        return location
    if response.status != 200:
        raise InvalidRequestError(f"The URL could not be fetched: its server answered {response.status}.")
    body = io.BytesIO()
    while body.tell() + (response.length or 0) <= max_bytes:
        if not (piece := response.read(PIECE_BYTES)):
            if response.length:
                raise ConnectionError(f"it was cut short by {response.length:,} bytes")
            return body.getvalue()
        count(len(piece))
        body.write(piece)
    raise TooLargeError(f"The file at the URL is over {max_bytes / 1e6:g} MB.")


def _hang_up(handle: socket.socket) -> None:
    with suppress(OSError):
        handle.shutdown(socket.SHUT_RDWR)
