"""HTTP client for Moodle's web services. The token is sent only in the body of a POST request to the site."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from grader import __version__
from grader.errors import GraderError, InputError
from grader.moodle.url import is_loopback

T = TypeVar("T")
MAX_CONCURRENT_REQUESTS = 4
TIMEOUT_SECONDS = 10, 300  # connect timeout, read timeout
RETRY_POLICY = Retry(
    total=3,
    backoff_factor=0.5,
    allowed_methods=None,
    status_forcelist=(429, 502, 504),
    respect_retry_after_header=False,  # the header may specify several minutes
)
TOKEN_EXPIRED = (
    "Moodle does not accept the token: it may have expired. Set MOODLE_TOKEN to a new one, or unset it to log in."
)
SERVICES_DISABLED = (
    "Web services are off on this site, or closed to you. Ask its admin to turn on the mobile service, or use the zips."
)
FORBIDDEN = "This account may not grade that assignment. Use a teacher's or TA's account, and check the address."
ASSIGNMENT_NOT_FOUND = "Moodle has no such assignment. Copy its address from your browser."
REMEDIATIONS = {
    **dict.fromkeys(["invalidtoken", "invalidtimedtoken"], TOKEN_EXPIRED),
    **dict.fromkeys(
        ["enablewsdescription", "servicenotavailable", "cannotcreatetoken", "cannotcreatemobiletoken"],
        SERVICES_DISABLED,
    ),
    **dict.fromkeys(["nopermission", "nopermissions", "requireloginerror"], FORBIDDEN),
    **dict.fromkeys(["invalidrecord", "invalidrecordunknown", "invalidcoursemodule"], ASSIGNMENT_NOT_FOUND),
    "accessexception": "Moodle refuses this token: it has expired, or its service is off. Get a new one.",
    "invalidlogin": "Moodle refused that name and password. With single sign-on, leave the username empty.",
    "sitemaintenance": "Moodle is down for maintenance. Run the same command later.",
}

logger = logging.getLogger(__name__)


class MoodleApiError(InputError):
    """An error response from Moodle. `is_fatal` is False if the error may be specific to one student."""

    def __init__(self, code: str, message: str) -> None:
        """Use the text in REMEDIATIONS for `code` as the message, or else Moodle's `message`, truncated."""
        super().__init__(REMEDIATIONS.get(code) or f"Moodle refused: {' '.join(message.split())[:300]} ({code[:50]})")
        self.is_fatal = code in REMEDIATIONS and REMEDIATIONS[code] not in (FORBIDDEN, ASSIGNMENT_NOT_FOUND)


class _ErrorResponse(msgspec.Struct):
    errorcode: str
    message: str = ""
    error: str = ""


class _TokenResponse(msgspec.Struct):
    token: str


class _UploadResult(msgspec.Struct):
    itemid: int = 0
    error: str = ""


class MoodleClient:
    """An HTTP session with the Moodle site whose base URL is `site`."""

    def __init__(self, site: str, token: str = "") -> None:
        self.site = site
        self._token = token
        self._session = requests.Session()
        self._session.trust_env = not is_loopback(site)  # a proxy would get the token unencrypted
        self._session.headers["User-Agent"] = f"grader/{__version__}"
        for scheme in "http://", "https://":
            self._session.mount(scheme, HTTPAdapter(max_retries=RETRY_POLICY, pool_maxsize=MAX_CONCURRENT_REQUESTS))

    @property
    def token(self) -> str:
        return self._token

    def log_in(self, username: str, password: str) -> None:
        """Obtain a token for `username` and `password`, and use it for subsequent requests."""
        fields = {"username": username, "password": password, "service": "moodle_mobile_app"}
        self._token = self._decode_response(
            self._send_request("login", f"{self.site}/login/token.php", fields), _TokenResponse
        ).token

    def call(self, function: str, response_type: type[T], **arguments: Any) -> T:
        """Call the web service `function` with `arguments`, and decode the response as `response_type`."""
        fields = dict(_flatten_form_fields(arguments)) | {"wsfunction": function, "moodlewsrestformat": "json"}
        response = self._send_request(
            function, f"{self.site}/webservice/rest/server.php", fields | {"wstoken": self._token}
        )
        return self._decode_response(response, response_type)

    def download(self, url: str, expected_size: int) -> bytes:
        """Return the file at `url`. Raises MoodleApiError if it is off-site or does not have `expected_size`."""
        if not url.startswith(f"{self.site}/"):
            raise MoodleApiError("elsewhere", "The file lies on another host, which must not get your token.")
        response = self._send_request("download", url, {"token": self._token})
        if response.is_redirect and (storage_url := response.headers["Location"]).startswith("https://"):
            response = self._send_request(
                "download from storage", storage_url, None
            )  # a signed URL of external file storage
        if response.status_code != 200 or len(response.content) != expected_size:
            self._raise_for_api_error(response)
            raise MoodleApiError("incomplete", "The file did not arrive whole.")
        return response.content

    def upload(self, files: Mapping[str, bytes]) -> int:
        """Upload `files`, keyed by absolute path, to a new draft area, and return the id of that area.

        If `files` is empty, send no request and return 0.
        """
        draft_id = 0
        for path, content in files.items():
            directory, _, name = path.rpartition("/")
            fields = {"token": self._token, "itemid": draft_id, "filepath": f"{directory}/"}
            response = self._send_request(
                "upload", f"{self.site}/webservice/upload.php", fields, {"file_1": (name, content)}
            )
            upload_result = next(iter(self._decode_response(response, list[_UploadResult])), _UploadResult())
            if upload_result.error or not upload_result.itemid:
                raise MoodleApiError("upload", upload_result.error or f"{name} was not stored.")
            draft_id = upload_result.itemid
        return draft_id

    def close(self) -> None:
        self._session.close()

    def _send_request(
        self, operation: str, url: str, fields: Mapping[str, object] | None, files: Any = None
    ) -> requests.Response:
        """POST `fields` to `url`, or GET it if there are none. Never follow a redirect, which would leak the token.

        The log names the request by `operation`, since `url`, `fields` and an exception's text can contain secrets.
        """
        start_time = time.monotonic()
        try:
            method = "POST" if fields else "GET"
            response = self._session.request(
                method, url, data=fields, files=files, timeout=TIMEOUT_SECONDS, allow_redirects=False
            )
        except requests.exceptions.SSLError:
            logger.debug("%s: SSLError", operation)
            raise InputError(
                f"The certificate of {self.site} is not trusted. Check the address, or set REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException as error:
            logger.debug("%s: %s after %.3f s", operation, type(error).__name__, time.monotonic() - start_time)
            raise GraderError(
                f"{urlsplit(url).netloc} does not answer ({type(error).__name__}). "
                "Check the address and your network, and run the same command again."
            ) from None
        logger.debug(
            "%s: HTTP %d, %d bytes in %.3f s",
            operation,
            response.status_code,
            len(response.content),
            time.monotonic() - start_time,
        )
        if response.status_code == 503:
            raise MoodleApiError("sitemaintenance", "")
        return response

    def _decode_response(self, response: requests.Response, response_type: type[T]) -> T:
        """Decode `response` as `response_type`. Raises InputError if it is an error, a redirect or not valid JSON."""
        self._raise_for_api_error(response)
        if response.status_code == 403:
            raise InputError(SERVICES_DISABLED)
        if response.is_redirect:
            raise InputError(
                f"{self.site} sends its visitors elsewhere. Copy the assignment's address from your browser."
            )
        try:
            return msgspec.json.decode(response.content.decode("utf-8-sig"), type=response_type, strict=False)
        except ValueError:
            status = response.status_code
            raise InputError(
                f"{self.site} does not answer as Moodle does (HTTP {status}). Check the address."
            ) from None

    def _raise_for_api_error(self, response: requests.Response) -> None:
        """Raise MoodleApiError if the body of `response` is an error, which Moodle also sends with HTTP 200.

        The token is redacted from the message.
        """
        with suppress(ValueError):
            error_response = msgspec.json.decode(response.content.decode("utf-8-sig"), type=_ErrorResponse)
            logger.debug("Moodle returned the error code %r", error_response.errorcode)
            message = error_response.message or error_response.error
            raise MoodleApiError(
                error_response.errorcode, message.replace(self._token, "...") if self._token else message
            )


def _flatten_form_fields(value: Any, name: str = "") -> Iterator[tuple[str, object]]:
    """Yield the nested `value` as form fields in PHP's array syntax, such as `ids[0]` and `data[text]`."""
    if not isinstance(value, dict | list):
        yield name, value
        return
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield from _flatten_form_fields(item, f"{name}[{key}]" if name else str(key))
