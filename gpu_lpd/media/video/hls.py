"""HLS over HTTPS. FFmpeg passes `ca_file` to no segment's connection, so `urllib` fetches them."""

import io
from http.client import HTTPException, HTTPResponse
from typing import TYPE_CHECKING
from urllib import request
from urllib.parse import unquote

from gpu_lpd.errors import ImageError
from gpu_lpd.media.video import tls
from gpu_lpd.media.video.urls import split_url

if TYPE_CHECKING:
    from av.container import InputContainer

_SIGNATURE = b"#EXTM3U"


class HlsClient:
    """Downloads the playlists and segments of the stream at `url`, whose password is escaped."""

    def __init__(
        self, url: str, timeout: float, ca_file: str | None, *, check_hostname: bool
    ) -> None:
        prefix, login, host, resource = split_url(url)
        self._url, self._timeout = prefix + host + resource, timeout
        passwords = request.HTTPPasswordMgrWithDefaultRealm()
        if login:
            user, _, password = login[:-1].partition(":")
            passwords.add_password(None, prefix + host, unquote(user), unquote(password))
        context = tls.create_context(ca_file, check_hostname=check_hostname)
        self._opener = request.build_opener(
            request.HTTPSHandler(context=context),
            request.HTTPBasicAuthHandler(passwords),
            request.HTTPDigestAuthHandler(passwords),
            request.HTTPCookieProcessor(),
        )

    def open_playlist(self, options: dict[str, str]) -> "InputContainer | None":
        """Open the stream with FFmpeg's `options`. Return None if the URL serves no playlist."""
        import av

        try:
            with self._request(self._url, {}) as response:
                if response.read(len(_SIGNATURE)) != _SIGNATURE:
                    return None
        except (OSError, HTTPException, ValueError):
            return None
        return av.open(
            response.url,  # after redirects: the segments' URLs are relative to it
            format="hls",
            options=options | {"http_persistent": "0", "http_multiple": "0"},
            timeout=self._timeout,
            io_open=self._download,
        )

    def _download(self, url: str, flags: int, options: dict[str, str]) -> io.BytesIO:
        """PyAV's `io_open` callback. `options` holds the byte range, if the segment has one."""
        if not url.startswith(("http://", "https://")):
            raise ImageError(
                "the HLS playlist has a segment that is encrypted or not served by HTTP"
            )
        start, headers = int(options.get("offset", 0)), {}
        if end := int(options.get("end_offset", 0)):
            headers["Range"] = f"bytes={start}-{end - 1}"
        try:
            with self._request(url, headers) as response:
                data = response.read()
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", type(error).__name__)  # `str` may quote the URL
            raise ImageError(f"cannot download an HLS segment: {cause}") from None
        return io.BytesIO(data[start:end] if end and response.status != 206 else data)

    def _request(self, url: str, headers: dict[str, str]) -> HTTPResponse:
        return self._opener.open(request.Request(url, headers=headers), timeout=self._timeout)
