"""Obtains a token after single sign-on, from the link with which a site launches Moodle's mobile app."""

import base64
import re

from grader.errors import InputError

LAUNCH_PAGE = "/admin/tool/mobile/launch.php?service=moodle_mobile_app&passport=1&confirmed=1"


def describe_single_sign_on(site: str) -> str:
    """Return the steps that give a user of `site` their launch link."""
    return (
        f"With single sign-on, open {site}{LAUNCH_PAGE} in a private browser window. "
        'Log in there, even if it shows an error, and copy the link "Click here if the app does not open".'
    )


def extract_token(text: str) -> str:
    """Return the token in the launch link `text`, or `text` itself if it is not a link.

    The link is `SCHEME://token=BASE64`, which encodes `SIGNATURE:::TOKEN` and optionally `:::PRIVATE_TOKEN`.
    """
    if "://" not in text:
        return text
    try:
        payload = base64.b64decode(text.partition("://token=")[2]).decode()
    except ValueError:
        payload = ""
    match = re.match(r"\w+:::(\w+)", payload)
    if match is None:
        raise InputError("That link holds no token. Copy the whole link that starts like moodlemobile://token=")
    return match[1]
