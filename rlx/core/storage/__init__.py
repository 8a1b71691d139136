"""Folders whose files appear whole or not at all, on disk or in an object store."""

import os

from rlx.core.credentials import Address
from rlx.core.errors import UserError
from rlx.core.storage.folder import Folder
from rlx.core.storage.local import LocalFolder
from rlx.core.storage.remote import RemoteFolder, is_remote

__all__ = ["Folder", "LocalFolder", "open_folder"]


def open_folder(location: str | os.PathLike[str] | Folder) -> Folder:
    if isinstance(location, Folder):
        return location
    if "://" in str(location) and Address.parse(str(location)).has_secret:
        raise UserError(
            f"rlx cannot use {Address.parse(str(location)).public} with credentials in it, since it records its "
            "folders. Give them in the environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or as "
            "GOOGLE_APPLICATION_CREDENTIALS."
        )
    if is_remote(str(location)):
        return RemoteFolder(str(location))
    if "://" in str(location):
        raise UserError(f"rlx cannot use {location}. Give a folder's path, or an s3:// or gs:// URL.")
    return LocalFolder(location)
